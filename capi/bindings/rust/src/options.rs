use std::ffi::{c_char, c_void};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{mem::size_of, ptr, time::Duration};

use crate::error::{c_int, c_string, Result};
use crate::sys;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
}

/// Overrides the device for the encoder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoder {
    #[default]
    Default,
    Cpu,
    Cuda,
    TensorRt,
    OnnxCpu,
}

/// Overrides the device for the decoder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Decoder {
    #[default]
    Default,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Debug,
    Info,
    Warning,
}

/// Gets the messages of every level, perhaps on several threads at once. It must not caption with
/// its captioner or drop it. A panic in it loses only that message.
pub type Log = Box<dyn Fn(LogLevel, &str) + Send + Sync>;

/// The fields of `gla_options` in gla.h. Zero is the default of each number.
#[derive(Default)]
pub struct Options {
    pub device: Device,
    pub encoder: Encoder,
    pub decoder: Decoder,
    pub gpu_index: u32,
    pub threads: u32,
    /// The most photos that run together.
    pub batch_size: u32,
    /// How long a photo may wait for others to fill its batch.
    pub batch_wait: Duration,
    /// The most photos in progress. A call past it fails as `Busy`.
    pub queue_size: u32,
    pub log: Option<Log>,
}

unsafe extern "C" fn forward_log(user: *mut c_void, level: i32, message: *const c_char) {
    let level = match level {
        0 => LogLevel::Debug,
        1 => LogLevel::Info,
        _ => LogLevel::Warning,
    };
    let log = &*user.cast::<Log>();
    let _ = catch_unwind(AssertUnwindSafe(|| log(level, &sys::text(message))));
}

impl Options {
    /// The result points into `self`.
    pub(crate) fn to_c(&self) -> Result<sys::gla_options> {
        let log = self.log.as_ref();
        Ok(sys::gla_options {
            struct_size: size_of::<sys::gla_options>(),
            device: self.device as i32,
            encoder: self.encoder as i32,
            decoder: self.decoder as i32,
            gpu_index: c_int("gpu_index", self.gpu_index)?,
            threads: c_int("threads", self.threads)?,
            batch_size: c_int("batch_size", self.batch_size)?,
            batch_wait_us: c_int("batch_wait_us", self.batch_wait.as_micros())?,
            queue_size: c_int("queue_size", self.queue_size)?,
            log: log.and(Some(forward_log)),
            log_user: log.map_or(ptr::null_mut(), |log| ptr::from_ref(log).cast_mut().cast()),
            log_level: LogLevel::Debug as i32,
            reserved: 0,
        })
    }
}

/// The fields of `gla_call_options` in gla.h. `None` leaves a search option to the bundle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallOptions {
    pub beam_size: Option<u32>,
    pub min_length: Option<u32>,
    pub max_length: Option<u32>,
    pub n_best: Option<u32>,
    pub length_penalty: Option<f64>,
    pub no_repeat_ngram_size: Option<u32>,
    pub prefix: Option<String>,
    /// An empty list lifts the bundle's own.
    pub banned_words: Option<Vec<String>>,
    /// After this long, the call fails as `DeadlineExceeded`.
    pub timeout: Option<Duration>,
}

impl CallOptions {
    /// Calls `call` while the strings that the struct points to are alive.
    pub(crate) fn with_c(
        &self,
        call: impl FnOnce(&sys::gla_call_options) -> Result<()>,
    ) -> Result<()> {
        let number =
            |name, value: Option<u32>| value.map_or(Ok(sys::GLA_UNSET), |v| c_int(name, v));
        let prefix = self.prefix.as_ref();
        let prefix = prefix.map(|words| c_string("prefix", words.as_bytes())).transpose()?;
        let banned = self.banned_words.iter().flatten();
        let banned = banned.map(|word| c_string("banned_words", word.as_bytes()));
        let banned = banned.collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = banned.iter().map(|word| word.as_ptr()).collect();
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        call(&sys::gla_call_options {
            struct_size: size_of::<sys::gla_call_options>(),
            beam_size: number("beam_size", self.beam_size)?,
            min_length: number("min_length", self.min_length)?,
            max_length: number("max_length", self.max_length)?,
            n_best: number("n_best", self.n_best)?,
            length_penalty: self.length_penalty.unwrap_or(sys::GLA_UNSET.into()),
            timeout_ms: timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX),
            prefix: prefix.as_ref().map_or(ptr::null(), |words| words.as_ptr()),
            banned_words: self.banned_words.as_ref().map_or(ptr::null(), |_| pointers.as_ptr()),
            banned_word_count: c_int("the number of banned_words", pointers.len())?,
            no_repeat_ngram_size: number("no_repeat_ngram_size", self.no_repeat_ngram_size)?,
        })
    }
}
