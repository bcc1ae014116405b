use std::ffi::c_char;

use crate::error::{Error, Result};
use crate::sys;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Caption {
    pub text: String,
    /// The sum of log-probabilities, the end token's included.
    pub score: f32,
    /// It reached `max_length` without ending.
    pub cut_off: bool,
    pub words: Vec<String>,
    /// The words' numbers in the vocabulary.
    pub tokens: Vec<i32>,
    /// Each word's log-probability.
    pub word_scores: Vec<f32>,
    /// For each word: the scene, then each object.
    pub attention: Vec<Vec<f32>>,
    /// From 0 to 1: about the chance that it names the subject and invents nothing. Some models
    /// give none.
    pub confidence: Option<f32>,
}

/// Something that the detector found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    pub label: String,
    /// In the manifest's labels.
    pub label_index: i32,
    pub score: f32,
    /// Left, top, right and bottom, in the upright photo's pixels.
    pub bounds: [f32; 4],
}

/// All that was found in one photo.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Description {
    pub caption: Caption,
    /// The next best captions, in order.
    pub alternatives: Vec<Caption>,
    pub objects: Vec<Object>,
    /// What the model is sure of, best first. Some models give none.
    pub keywords: Vec<String>,
    /// Of the upright photo.
    pub width: u32,
    pub height: u32,
    /// The number of photos in the batch that this one ran in.
    pub batch_size: usize,
}

/// An empty array may be NULL, which a slice may not be.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        _ => std::slice::from_raw_parts(first, count),
    }
}

unsafe fn texts(first: *const *const c_char, count: usize) -> Vec<String> {
    array(first, count).iter().map(|&text| sys::text(text)).collect()
}

unsafe fn read_caption(given: *const sys::gla_caption, columns: usize) -> Caption {
    let caption = sys::whole(given);
    let count = caption.word_count;
    let attention = array(caption.attention, count * columns);
    Caption {
        text: sys::text(caption.text),
        score: caption.score,
        cut_off: caption.cut_off != 0,
        words: texts(caption.words, count),
        tokens: array(caption.tokens, count).to_vec(),
        word_scores: array(caption.word_scores, count).to_vec(),
        attention: attention.chunks(columns).map(<[f32]>::to_vec).collect(),
        confidence: (caption.has_confidence != 0).then_some(caption.confidence),
    }
}

unsafe fn read_object(object: &sys::gla_object) -> Object {
    Object {
        label: sys::text(object.label),
        label_index: object.label_index,
        score: object.score,
        bounds: object.r#box,
    }
}

/// # Safety
/// `result` is from `gla_results_get`, and its results have not been freed.
pub(crate) unsafe fn read_result(result: &sys::gla_result) -> Result<Description> {
    if result.status != sys::GLA_OK {
        return Err(Error::new(result.status, sys::text(result.message)));
    }
    let columns = 1 + result.object_count;
    let alternatives = array(result.alternatives, result.alternative_count);
    let objects = array(result.objects, result.object_count);
    Ok(Description {
        caption: read_caption(result.caption, columns),
        alternatives: alternatives.iter().map(|&other| read_caption(other, columns)).collect(),
        objects: objects.iter().map(|&object| read_object(&*object)).collect(),
        keywords: texts(result.keywords, result.keyword_count),
        width: result.width as u32,
        height: result.height as u32,
        batch_size: result.batch_size,
    })
}
