"""The code of ptrain-tokenize. The build packs it into one executable zip file."""
