//! The declarations of gla.h.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_void};

/// Declares the structs, and for the tests describes where their fields lie.
macro_rules! structs {
    ($($name:ident { $($field:ident: $kind:ty,)* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $kind,)* })*

        #[cfg(test)]
        fn layout() -> String {
            use std::mem::{offset_of, size_of};
            [$(
                format!("{} {}\n", stringify!($name), size_of::<$name>()),
                $(format!(
                    "{} {} {}\n", stringify!($field), offset_of!($name, $field), size_of::<$kind>()
                ),)*
            )*].concat()
        }
    };
}

structs! {
    gla_options {
        struct_size: usize,
        device: i32,
        encoder: i32,
        decoder: i32,
        gpu_index: i32,
        threads: i32,
        batch_size: i32,
        batch_wait_us: i32,
        queue_size: i32,
        log: Option<unsafe extern "C" fn(*mut c_void, i32, *const c_char)>,
        log_user: *mut c_void,
        log_level: i32,
        reserved: i32,
    }
    gla_info {
        struct_size: usize,
        encoder: *const c_char,
        decoder: *const c_char,
        precision: *const c_char,
        onnxruntime: *const c_char,
        image_size: i32,
        threads: i32,
        batch_size: i32,
        queue_size: i32,
        untrained: i32,
        decodes_photos: i32,
        gives_confidence: i32,
        tf32: i32,
    }
    gla_photo {
        struct_size: usize,
        data: *const c_void,
        size: usize,
        format: i32,
        width: i32,
        height: i32,
        stride: i32,
    }
    gla_call_options {
        struct_size: usize,
        beam_size: i32,
        min_length: i32,
        max_length: i32,
        n_best: i32,
        length_penalty: f64,
        timeout_ms: i64,
        prefix: *const c_char,
        banned_words: *const *const c_char,
        banned_word_count: i32,
        no_repeat_ngram_size: i32,
    }
    gla_caption {
        struct_size: usize,
        text: *const c_char,
        score: f32,
        cut_off: i32,
        word_count: usize,
        words: *const *const c_char,
        tokens: *const i32,
        attention: *const f32,
        word_scores: *const f32,
        confidence: f32,
        has_confidence: i32,
    }
    gla_object {
        struct_size: usize,
        label: *const c_char,
        score: f32,
        r#box: [f32; 4],
        label_index: i32,
    }
    gla_result {
        struct_size: usize,
        status: i32,
        message: *const c_char,
        caption: *const gla_caption,
        alternative_count: usize,
        alternatives: *const *const gla_caption,
        object_count: usize,
        objects: *const *const gla_object,
        width: i32,
        height: i32,
        batch_size: usize,
        keyword_count: usize,
        keywords: *const *const c_char,
    }
}

pub const GLA_OK: i32 = 0;
pub const GLA_FORMAT_ENCODED: i32 = 0;
pub const GLA_UNSET: i32 = -32768;

pub type gla_captioner = c_void;
pub type gla_error = c_void;
pub type gla_results = c_void;

extern "C" {
    pub fn gla_error_message(error: *const gla_error) -> *const c_char;
    pub fn gla_error_free(error: *mut gla_error);
    pub fn gla_version() -> *const c_char;
    pub fn gla_open(
        bundle: *const c_char,
        options: *const gla_options,
        captioner: *mut *mut gla_captioner,
        error: *mut *mut gla_error,
    ) -> i32;
    pub fn gla_close(captioner: *mut gla_captioner);
    pub fn gla_get_info(captioner: *const gla_captioner) -> *const gla_info;
    pub fn gla_caption_photos(
        captioner: *mut gla_captioner,
        photos: *const gla_photo,
        count: usize,
        options: *const gla_call_options,
        results: *mut *mut gla_results,
        error: *mut *mut gla_error,
    ) -> i32;
    pub fn gla_results_get(results: *const gla_results, index: usize) -> *const gla_result;
    pub fn gla_results_free(results: *mut gla_results);
}

/// # Safety
/// `pointer` is one of libgla's strings, and has not been freed.
pub unsafe fn text(pointer: *const c_char) -> String {
    std::ffi::CStr::from_ptr(pointer).to_string_lossy().into()
}

/// Copies a struct. An earlier libgla's is shorter, and the fields that it lacks are zero.
///
/// # Safety
/// `given` is one of libgla's structs, and has not been freed.
pub unsafe fn whole<Struct>(given: *const Struct) -> Struct {
    let size = given.cast::<usize>().read().min(std::mem::size_of::<Struct>());
    let mut copy = std::mem::MaybeUninit::<Struct>::zeroed();
    given.cast::<u8>().copy_to_nonoverlapping(copy.as_mut_ptr().cast(), size);
    copy.assume_init()
}

#[cfg(test)]
mod tests {
    use crate::*;

    fn expected(name: &str) -> String {
        let data = std::env::var("GLA_BINDING_DATA").expect("run tests/capi/test_bindings.py");
        std::fs::read_to_string(format!("{data}/{name}")).unwrap()
    }

    #[test]
    fn structs_have_the_headers_layout() {
        assert_eq!(super::layout().replace("r#", ""), expected("layout"));
    }

    #[test]
    fn fields_that_an_earlier_library_lacks_are_zero() {
        assert_eq!(unsafe { sys::whole(&[16usize, 7, 9]) }, [16, 7, 0]);
    }

    #[test]
    fn constants_have_the_headers_values() {
        macro_rules! named {
            ($prefix:literal, $kind:ident: $($variant:ident)*) => {
                vec![$((concat!($prefix, stringify!($variant)), $kind::$variant as i32)),*]
            };
        }
        let ours = [
            named!("", ErrorKind: InvalidArgument BadBundle BadPhoto PhotoTooLarge UnsupportedPhoto
                Unavailable Busy DeadlineExceeded Closed OutOfMemory NotFinite RuntimeError),
            named!("Device", Device: Cpu Cuda),
            named!("Encoder", Encoder: Default Cpu Cuda TensorRt OnnxCpu),
            named!("Decoder", Decoder: Default Cpu Cuda),
            named!("Log", LogLevel: Debug Info Warning),
            named!("Format", Format: Rgb Bgr Rgba Bgra Grey),
            vec![("Ok", sys::GLA_OK), ("Unset", sys::GLA_UNSET)],
            vec![("FormatEncoded", sys::GLA_FORMAT_ENCODED)],
        ];
        let line = |(name, value): (&str, i32)| format!("GLA{} {value}\n", name.to_uppercase());
        let mut lines: Vec<_> = ours.into_iter().flatten().map(line).collect();
        lines.sort();
        assert_eq!(lines.concat(), expected("constants"));
        for status in 1..=12 {
            assert_eq!(Error::new(status, String::new()).kind() as i32, status);
        }
    }
}
