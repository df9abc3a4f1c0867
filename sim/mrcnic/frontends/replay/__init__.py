"""`mrcnic replay`: a capture's requests, put to our responder."""
