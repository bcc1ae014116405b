use std::{ffi::CString, fmt};

use crate::sys;

pub type Result<T> = std::result::Result<T, Error>;

/// The statuses of gla.h, which says what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    InvalidArgument = 1,
    BadBundle,
    BadPhoto,
    PhotoTooLarge,
    UnsupportedPhoto,
    Unavailable,
    Busy,
    DeadlineExceeded,
    /// The captioner was opened before a fork, and this is the child.
    Closed,
    OutOfMemory,
    NotFinite,
    RuntimeError,
}

/// Why a call or a photo failed. It displays as the cause and any remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(status: i32, message: String) -> Self {
        let kind = match status {
            1 => ErrorKind::InvalidArgument,
            2 => ErrorKind::BadBundle,
            3 => ErrorKind::BadPhoto,
            4 => ErrorKind::PhotoTooLarge,
            5 => ErrorKind::UnsupportedPhoto,
            6 => ErrorKind::Unavailable,
            7 => ErrorKind::Busy,
            8 => ErrorKind::DeadlineExceeded,
            9 => ErrorKind::Closed,
            10 => ErrorKind::OutOfMemory,
            11 => ErrorKind::NotFinite,
            _ => ErrorKind::RuntimeError,
        };
        Self { kind, message }
    }

    fn invalid(message: String) -> Self {
        Self::new(ErrorKind::InvalidArgument as i32, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Runs a function of gla.h that takes a `gla_error**`.
pub(crate) fn check(call: impl FnOnce(*mut *mut sys::gla_error) -> i32) -> Result<()> {
    let mut error = std::ptr::null_mut();
    let status = call(&mut error);
    if status == sys::GLA_OK {
        return Ok(());
    }
    // SAFETY: the error is ours, and its message is copied before it is freed.
    unsafe {
        let message = sys::text(sys::gla_error_message(error));
        sys::gla_error_free(error);
        Err(Error::new(status, message))
    }
}

pub(crate) fn c_string(name: &str, bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::invalid(format!("{name} holds a NUL byte")))
}

pub(crate) fn c_int(name: &str, value: impl TryInto<i32> + fmt::Display + Copy) -> Result<i32> {
    let too_large = |_| Error::invalid(format!("{name} is {value}, which is out of range"));
    value.try_into().map_err(too_large)
}
