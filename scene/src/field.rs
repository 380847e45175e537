//! Per-point values in the type that their file gave them.

/// A number type that a [`Field`] can store.
pub trait Value: Copy + sealed::Stored {}

mod sealed {
    pub trait Stored {
        const SCALAR: super::Scalar;
        fn append_to(self, bytes: &mut Vec<u8>);
    }
}

macro_rules! scalars {
    ($($variant:ident $type:ident),*) => {
        /// The stored type of a [`Field`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Scalar {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant),*
        }

        impl Scalar {
            pub(crate) fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>()),*
                }
            }

            /// The little-endian value at the start of `bytes`.
            pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
                match self {
                    $(Self::$variant => $type::from_le_bytes(leading(bytes)) as f64),*
                }
            }

            /// Appends the nearest value of this type.
            pub(crate) fn encode(self, value: f64, bytes: &mut Vec<u8>) {
                match self {
                    $(Self::$variant => bytes.extend((value as $type).to_le_bytes())),*
                }
            }

            /// Appends the value that `text` spells, if it is one of this type.
            pub(crate) fn parse(self, text: &str, bytes: &mut Vec<u8>) -> Option<()> {
                match self {
                    $(Self::$variant => match text.parse::<$type>() {
                        Ok(value) => bytes.extend(value.to_le_bytes()),
                        // Some writers spell integers as "255.0".
                        Err(_) => self.encode(text.parse().ok().filter(|&value| self.holds(value))?, bytes),
                    }),*
                }
                Some(())
            }

            /// The shortest text that reads back as the value at the start of `bytes`.
            pub(crate) fn spell(self, bytes: &[u8]) -> String {
                match self {
                    $(Self::$variant => $type::from_le_bytes(leading(bytes)).to_string()),*
                }
            }

            /// Whether `value` survives being stored in this type.
            pub(crate) fn holds(self, value: f64) -> bool {
                match self {
                    $(Self::$variant => (value as $type) as f64 == value || (value.is_nan() && self.is_float())),*
                }
            }
        }

        $(
            impl Value for $type {}

            impl sealed::Stored for $type {
                const SCALAR: Scalar = Scalar::$variant;

                fn append_to(self, bytes: &mut Vec<u8>) {
                    bytes.extend(self.to_le_bytes());
                }
            }
        )*
    };
}

scalars!(U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64);

impl Scalar {
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// From here on, f64 rounds integers.
pub(crate) const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The first `N` bytes.
pub(crate) fn leading<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("the record's length was checked")
}

/// A named attribute of every point, such as its intensity or its label.
///
/// ```
/// use candle_minkowski_scene::Field;
///
/// let intensity = Field::new("intensity", [120u16, 87, 3000]);
/// assert_eq!(intensity.get(2), Some(3000.0));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub(crate) name: String,
    pub(crate) scalar: Scalar,
    /// Values per point: 1, except for array fields such as descriptors.
    pub(crate) width: usize,
    /// Little-endian values, point after point. Bytes keep every bit of types that f64 cannot hold.
    pub(crate) bytes: Vec<u8>,
}

impl Field {
    /// A field with one value per point.
    pub fn new<T: Value>(name: impl Into<String>, values: impl IntoIterator<Item = T>) -> Self {
        let mut field = Self::empty(name, T::SCALAR, 1);
        values.into_iter().for_each(|value| value.append_to(&mut field.bytes));
        field
    }

    /// A field with `N` values per point, such as a normal or a descriptor.
    pub fn array<T: Value, const N: usize>(name: impl Into<String>, rows: impl IntoIterator<Item = [T; N]>) -> Self {
        const { assert!(N > 0) };
        Self { width: N, ..Self::new(name, rows.into_iter().flatten()) }
    }

    pub(crate) fn empty(name: impl Into<String>, scalar: Scalar, width: usize) -> Self {
        Self { name: name.into(), scalar, width, bytes: Vec::new() }
    }

    /// The field's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type that the values are stored in.
    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    /// The number of values per point.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Every value of every point, point after point.
    pub fn all_values(&self) -> impl ExactSizeIterator<Item = f64> + '_ {
        self.bytes.chunks_exact(self.scalar.size()).map(|bytes| self.scalar.decode(bytes))
    }

    /// The value of a point (the first, in an array field), or `None` past the last point.
    pub fn get(&self, point: usize) -> Option<f64> {
        (point < self.points()).then(|| self.at(point))
    }

    /// The value of every point (the first, in an array field).
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> + '_ {
        self.bytes.chunks_exact(self.stride()).map(|bytes| self.scalar.decode(bytes))
    }

    pub(crate) fn points(&self) -> usize {
        self.bytes.len() / self.stride()
    }

    pub(crate) fn stride(&self) -> usize {
        self.scalar.size() * self.width
    }

    pub(crate) fn at(&self, point: usize) -> f64 {
        self.scalar.decode(self.bytes_of(point))
    }

    pub(crate) fn column_at(&self, point: usize, column: usize) -> f64 {
        self.scalar.decode(&self.bytes_of(point)[column * self.scalar.size()..])
    }

    pub(crate) fn bytes_of(&self, point: usize) -> &[u8] {
        &self.bytes[point * self.stride()..][..self.stride()]
    }

    pub(crate) fn select(&self, points: &[u32]) -> Self {
        let bytes = points.iter().flat_map(|&point| self.bytes_of(point as usize)).copied().collect();
        Self { bytes, ..Self::empty(&self.name, self.scalar, self.width) }
    }

    pub(crate) fn push(&mut self, value: f64) {
        self.scalar.encode(value, &mut self.bytes);
    }

    /// The same single values in the first of `candidates` that holds them all, if one does.
    pub(crate) fn narrowed(&self, candidates: &[Scalar]) -> Option<Self> {
        let is_exact = |value: f64| self.scalar.is_float() || value.abs() < EXACT_INTEGERS;
        let fits = |scalar: &&Scalar| self.width == 1 && self.values().all(|v| is_exact(v) && scalar.holds(v));
        let scalar = *candidates.iter().find(fits)?;
        let mut narrow = Self::empty(&self.name, scalar, 1);
        self.values().for_each(|value| narrow.push(value));
        Some(narrow)
    }

    /// The same values in a small integer type, if one holds them all.
    pub(crate) fn compact(self) -> Self {
        self.narrowed(&[Scalar::U8, Scalar::U16, Scalar::I32]).unwrap_or(self)
    }

    /// The same values under another name.
    pub(crate) fn renamed(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// One field per value of an array field, for formats without arrays.
    pub(crate) fn into_singles(self) -> Vec<Self> {
        if self.width == 1 {
            return vec![self];
        }
        let size = self.scalar.size();
        let single = |k: usize| Self {
            bytes: self.bytes.chunks_exact(self.stride()).flat_map(|all| &all[k * size..][..size]).copied().collect(),
            ..Self::empty(format!("{}_{k}", self.name), self.scalar, 1)
        };
        (0..self.width).map(single).collect()
    }
}

/// The value of full brightness. The stored type does not tell: LAS files often have 8-bit colour in 16 bits.
pub(crate) fn full_colour(channels: [&Field; 3]) -> f64 {
    let brightest = channels.into_iter().flat_map(Field::values).fold(0.0, f64::max);
    match brightest {
        ..=1.0 if channels[0].scalar().is_float() => 1.0,
        ..=255.0 => 255.0,
        _ => 65535.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_must_fit_the_type() {
        let mut bytes = Vec::new();
        assert_eq!(Scalar::U8.parse("255.0", &mut bytes), Some(()));
        assert_eq!(Scalar::U8.parse("256", &mut bytes), None);
        assert_eq!(Scalar::U8.parse("1.5", &mut bytes), None);
        assert_eq!(bytes, [255]);
    }
}
