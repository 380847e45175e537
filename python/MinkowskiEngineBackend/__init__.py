"""Where MinkowskiEngine has its compiled half."""
