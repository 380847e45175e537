//! Point-cloud segmentation with candle-minkowski: files, training, labelling and scoring.
