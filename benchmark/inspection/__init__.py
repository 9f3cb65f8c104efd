"""`robbench inspect`: images and what is known of each, in the FiftyOne App."""
