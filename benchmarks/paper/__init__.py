"""The TASH paper's experiments, by the protocol of the toolkit that it used."""
