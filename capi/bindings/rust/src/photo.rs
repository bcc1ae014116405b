use crate::error::{c_int, Result};
use crate::sys;

/// Pixels are upright sRGB with one byte a channel. Alpha is not premultiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Rgb = 1,
    Bgr,
    Rgba,
    Bgra,
    Grey,
}

#[derive(Clone, Copy, Debug)]
pub enum Photo<'a> {
    /// The bytes of a file: JPEG, PNG, WebP and so on.
    Encoded(&'a [u8]),
    /// Dimensions that do not fit `data` are an error, and nothing past it is read.
    Pixels {
        data: &'a [u8],
        format: Format,
        width: u32,
        height: u32,
        /// Bytes from the start of one row to the start of the next.
        stride: u32,
    },
}

impl Photo<'_> {
    pub(crate) fn to_c(self) -> Result<sys::gla_photo> {
        let (data, format, width, height, stride) = match self {
            Self::Encoded(data) => (data, sys::GLA_FORMAT_ENCODED, 0, 0, 0),
            Self::Pixels { data, format, width, height, stride } => {
                (data, format as i32, width, height, stride)
            }
        };
        Ok(sys::gla_photo {
            struct_size: std::mem::size_of::<sys::gla_photo>(),
            data: data.as_ptr().cast(),
            size: data.len(),
            format,
            width: c_int("width", width)?,
            height: c_int("height", height)?,
            stride: c_int("stride", stride)?,
        })
    }
}
