//! Captions for photos, through libgla.
//!
//! ```no_run
//! use gla::{CallOptions, Captioner, Options, Photo};
//!
//! let captioner = Captioner::open("bundle", Options::default())?;
//! let options = CallOptions { beam_size: Some(5), ..Default::default() };
//! let found = captioner.caption(Photo::Encoded(&std::fs::read("photo.jpg")?), &options)?;
//! println!("{}", found.caption.text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod description;
mod error;
mod options;
mod photo;
mod sys;

use std::{fmt, os::unix::ffi::OsStrExt, path::Path, ptr, sync::Arc};

pub use description::{Caption, Description, Object};
pub use error::{Error, ErrorKind, Result};
pub use options::{CallOptions, Decoder, Device, Encoder, Log, LogLevel, Options};
pub use photo::{Format, Photo};

use error::{c_string, check};

/// libgla's version, such as "0.1.0".
pub fn version() -> String {
    // SAFETY: the string is static.
    unsafe { sys::text(sys::gla_version()) }
}

/// What really runs. `gla_info` in gla.h describes each field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    pub encoder: String,
    pub decoder: String,
    pub precision: String,
    pub onnxruntime: String,
    pub image_size: u32,
    pub threads: u32,
    pub batch_size: u32,
    pub queue_size: u32,
    pub untrained: bool,
    pub decodes_photos: bool,
    pub gives_confidence: bool,
    pub tf32: bool,
}

unsafe fn read_info(info: &sys::gla_info) -> Info {
    Info {
        encoder: sys::text(info.encoder),
        decoder: sys::text(info.decoder),
        precision: sys::text(info.precision),
        onnxruntime: sys::text(info.onnxruntime),
        image_size: info.image_size as u32,
        threads: info.threads as u32,
        batch_size: info.batch_size as u32,
        queue_size: info.queue_size as u32,
        untrained: info.untrained != 0,
        decodes_photos: info.decodes_photos != 0,
        gives_confidence: info.gives_confidence != 0,
        tf32: info.tf32 != 0,
    }
}

/// A loaded model. Share one among threads: their photos are merged into batches.
/// Dropping it frees the model.
pub struct Captioner {
    handle: *mut sys::gla_captioner,
    info: Info,
    // libgla points at the log in here until it is closed. A Box would claim to be the only pointer.
    _options: Arc<Options>,
}

// SAFETY: gla.h lets any number of threads call anything on one captioner at once, and the log is
// Send and Sync.
unsafe impl Send for Captioner {}
unsafe impl Sync for Captioner {}

impl Captioner {
    /// Verifies and loads the bundle in a folder.
    pub fn open(bundle: impl AsRef<Path>, options: Options) -> Result<Self> {
        let path = c_string("the bundle's path", bundle.as_ref().as_os_str().as_bytes())?;
        let options = Arc::new(options);
        let settings = options.to_c()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointers outlive the call, and the log outlives the handle.
        check(|error| unsafe { sys::gla_open(path.as_ptr(), &settings, &mut handle, error) })?;
        // SAFETY: the handle is open, so it has an info.
        let info = unsafe { read_info(&sys::whole(sys::gla_get_info(handle))) };
        Ok(Self { handle, info, _options: options })
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Captions one photo, and blocks until that is done.
    pub fn caption(&self, photo: Photo, options: &CallOptions) -> Result<Description> {
        self.caption_all(&[photo], options)?.remove(0)
    }

    /// Gives a result for each photo, so that a bad photo fails alone.
    pub fn caption_all(
        &self,
        photos: &[Photo],
        options: &CallOptions,
    ) -> Result<Vec<Result<Description>>> {
        let photos = photos.iter().map(|photo| photo.to_c()).collect::<Result<Vec<_>>>()?;
        let (first, count) = (photos.as_ptr(), photos.len());
        let mut results = ptr::null_mut();
        options.with_c(|options| {
            // SAFETY: libgla keeps none of these pointers past the call, even at a deadline.
            check(|error| unsafe {
                sys::gla_caption_photos(self.handle, first, count, options, &mut results, error)
            })
        })?;
        // SAFETY: there is a result for each photo, and all are copied before they are freed.
        unsafe {
            let read = |i| description::read_result(&sys::whole(sys::gla_results_get(results, i)));
            let found = (0..count).map(read).collect();
            sys::gla_results_free(results);
            Ok(found)
        }
    }
}

impl Drop for Captioner {
    fn drop(&mut self) {
        // SAFETY: it returns only once libgla has stopped using the log, which is dropped next.
        unsafe { sys::gla_close(self.handle) }
    }
}

impl fmt::Debug for Captioner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Captioner").field(&self.info).finish()
    }
}
