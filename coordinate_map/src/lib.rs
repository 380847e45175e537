//! Coordinate maps, kernel maps and neighbour searches of candle-minkowski.
