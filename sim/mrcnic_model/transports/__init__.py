"""Each transport's headers, requester and responder."""
