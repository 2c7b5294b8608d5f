"""`tellapart ui`: a local web app for the loop of labelling, training and reviewing."""
