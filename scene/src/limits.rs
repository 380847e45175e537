//! The largest inputs that are accepted. Anything larger is refused with a message that gives the limit.

/// Points in one cloud.
pub const POINTS: usize = u32::MAX as usize;
/// Values per point, over all the fields of a file.
pub const VALUES_PER_POINT: usize = 4096;
/// Distance of a point from the origin along any axis, in metres. A few strays beyond it get no class.
pub const COORDINATE: f64 = 1e9;
/// Bytes in a config, a text header or one line of text.
pub const TEXT_BYTES: usize = 1 << 20;
/// Lines of titles and comments above the first point of a text file.
pub const TITLE_LINES: usize = 200;
/// Lines that the quoted cells of one row of a text file run over.
pub const QUOTED_LINES: usize = 1000;
/// Bytes that one chunk of a LAZ file unpacks to.
pub const LAZ_CHUNK_BYTES: usize = 1 << 29;
/// Classes of a model, and the sets of them that partial labels stand for.
pub const CLASSES: usize = 255;
/// Entries in a config's list of features, of heads, or of distortions.
pub const FEATURES: usize = 64;
/// Channels of one layer of the stock network, of a head, or of an array feature.
pub const CHANNELS: usize = 1024;
/// Stages down of a point transformer.
pub const STAGES: usize = 12;
/// Voxels that attend together.
pub const PATCH: usize = 1 << 16;
/// Blocks in one stage of the stock network.
pub const BLOCKS: usize = 32;
/// Crops in one process's batch, and batches in one step.
pub const BATCH: usize = 1024;
/// Turned views that a prediction is averaged over.
pub const VIEWS: usize = 64;
/// Variants of one cloud, and generated landscapes, in a run.
pub const COPIES: usize = 10_000;
