"""What all transports share: dispatch, the reliability core, path choice, the segmenter and the ledger."""
