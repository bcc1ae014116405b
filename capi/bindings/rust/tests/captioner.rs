use std::fmt::Debug;
use std::sync::{mpsc, Arc, Mutex};
use std::{env, fs, iter, thread, time::Duration};

use gla::*;

const PHOTOS: usize = 4;

/// tests/capi/test_bindings.py fills this folder, and describes its files.
fn data(name: &str) -> String {
    env::var("GLA_BINDING_DATA").expect("run tests/capi/test_bindings.py") + "/" + name
}

fn read(photo: usize, kind: &str) -> Vec<u8> {
    fs::read(data(&format!("{photo}.{kind}"))).unwrap()
}

fn frame(data: &[u8]) -> Photo<'_> {
    Photo::Pixels { data, format: Format::Bgr, width: 70, height: 31, stride: 3 * 70 + 6 }
}

fn open(options: Options) -> Captioner {
    Captioner::open(data("bundle"), options).unwrap()
}

fn search(name: &str) -> CallOptions {
    let mut options = CallOptions::default();
    match name {
        "lengths" => {
            (options.beam_size, options.n_best) = (Some(8), Some(4));
            (options.min_length, options.max_length) = (Some(3), Some(5));
            options.length_penalty = Some(1.5);
        }
        "words" => {
            options.prefix = Some("w7 w9".into());
            options.banned_words = Some(vec!["w3".into(), "w30".into()]);
            options.no_repeat_ngram_size = Some(2);
        }
        "lifted" => options.banned_words = Some(vec![]),
        _ => {}
    }
    options
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[track_caller]
fn assert_pythons(result: Result<Description>, search: &str, photo: usize) {
    let found = result.unwrap();
    let mut text = format!("true {} {} {:?}", found.width, found.height, found.keywords);
    for c in iter::once(&found.caption).chain(&found.alternatives) {
        let lists = (&c.words, &c.tokens, &c.word_scores, &c.attention);
        text += &format!(" {} {} {} {lists:?}", c.text, c.score, c.cut_off);
        text += &format!(" true {}", c.confidence.unwrap());
    }
    for o in &found.objects {
        text += &format!(" {} {} {} {:?}", o.label, o.label_index, o.score, o.bounds);
    }
    let text = text.replace(['(', ')', '[', ']', ',', '"'], "");
    let expected = String::from_utf8(read(photo, search)).unwrap();
    assert_eq!(text.split_whitespace().count(), expected.split_whitespace().count(), "{text}");
    for (a, b) in text.split_whitespace().zip(expected.split_whitespace()) {
        match (a.parse::<f64>(), b.parse::<f64>()) {
            (Ok(a), Ok(b)) => assert!((a - b).abs() <= 1e-3, "{a} is not {b} in {text}"),
            _ => assert_eq!(a, b, "{text}"),
        }
    }
}

#[test]
fn an_earlier_model_gives_no_keywords_or_confidence() {
    let captioner = Captioner::open(data("earlier"), Options::default()).unwrap();
    let found = captioner.caption(frame(&read(0, "bgr")), &CallOptions::default()).unwrap();
    assert!(found.keywords.is_empty() && found.caption.confidence.is_none());
    assert!(!captioner.info().gives_confidence);
}

#[test]
fn threads_sharing_a_captioner_get_pythons_results() {
    let captioner = Arc::new(open(Options { threads: 1, ..Default::default() }));
    let mut threads = vec![];
    for name in ["default", "lengths", "words", "lifted"] {
        for kind in ["png", "bgr"] {
            let captioner = Arc::clone(&captioner);
            threads.push(thread::spawn(move || {
                for i in (0..PHOTOS).cycle().take(5 * PHOTOS) {
                    let bytes = read(i, kind);
                    let photo = if kind == "png" { Photo::Encoded(&bytes) } else { frame(&bytes) };
                    assert_pythons(captioner.caption(photo, &search(name)), name, i);
                }
            }));
        }
    }
    drop(captioner); // so that the last thread to end closes it
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_bad_photo_fails_alone() {
    let (captioner, pixels) = (open(Options::default()), read(1, "bgr"));
    let photos = [Photo::Encoded(&[]), frame(&pixels), frame(&pixels[..100])];
    let results = captioner.caption_all(&photos, &search("default")).unwrap();
    assert_eq!(captioner.caption_all(&[], &search("default")), Ok(vec![]));
    drop(captioner);
    let [empty, good, short] = results.try_into().unwrap();
    assert_fails(empty, ErrorKind::BadPhoto, "empty");
    assert_pythons(good, "default", 1);
    assert_fails(short, ErrorKind::InvalidArgument, "size is 100");
}

#[test]
fn bad_arguments_are_refused() {
    assert_fails(Captioner::open("absent", Options::default()), ErrorKind::BadBundle, "absent");
    let path = data("bundle\0");
    assert_fails(Captioner::open(path, Options::default()), ErrorKind::InvalidArgument, "NUL");
    let options = Options { batch_wait: Duration::from_secs(120), ..Default::default() };
    let opened = Captioner::open(data("bundle"), options);
    assert_fails(opened, ErrorKind::InvalidArgument, "batch_wait_us is 120000000");

    let (captioner, pixels) = (open(Options::default()), read(0, "bgr"));
    for (cause, options) in [
        ("beam_size is 17", CallOptions { beam_size: Some(17), ..Default::default() }),
        ("n_best is 4294967295", CallOptions { n_best: Some(u32::MAX), ..Default::default() }),
        ("prefix holds a NUL", CallOptions { prefix: Some("\0".into()), ..Default::default() }),
    ] {
        assert_fails(
            captioner.caption(frame(&pixels), &options),
            ErrorKind::InvalidArgument,
            cause,
        );
    }
}

#[test]
fn info_says_what_runs() {
    let captioner =
        open(Options { threads: 1, batch_size: 3, queue_size: 7, ..Default::default() });
    let i = captioner.info();
    let names = (version(), &i.encoder, &i.decoder, &i.precision, &i.onnxruntime);
    let sizes = (i.image_size, i.threads, i.batch_size, i.queue_size);
    let flags = (i.untrained, i.decodes_photos, i.gives_confidence, i.tf32);
    let text = format!("{:?}", (names, sizes, flags));
    assert_eq!(text.replace(['(', ')', ',', '"'], ""), fs::read_to_string(data("info")).unwrap());
}

#[test]
fn while_the_model_runs_calls_time_out_or_are_busy() {
    // The model's thread logs each batch as it starts, so a log that blocks holds the batch there.
    let ((start, started), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let log: Log = Box::new(move |level, _| {
        if level == LogLevel::Debug {
            start.send(()).unwrap();
            let _ = released.lock().unwrap().recv();
        }
    });
    let captioner = open(Options { queue_size: 2, log: Some(log), ..Default::default() });
    let pixels = read(2, "bgr");
    thread::scope(|scope| {
        let held = scope.spawn(|| captioner.caption(frame(&pixels), &search("default")));
        started.recv().unwrap();
        let soon = CallOptions { timeout: Some(Duration::from_millis(20)), ..Default::default() };
        assert_fails(captioner.caption(frame(&pixels), &soon), ErrorKind::DeadlineExceeded, "");
        assert_fails(
            captioner.caption_all(&[frame(&pixels); 2], &soon),
            ErrorKind::Busy,
            "no room",
        );
        drop(release);
        assert_pythons(held.join().unwrap(), "default", 2);
    });
}

#[test]
fn a_log_may_panic_and_is_dropped_with_its_captioner() {
    let heard = Arc::new(Mutex::new(vec![]));
    let shared = Arc::clone(&heard);
    let log: Log = Box::new(move |level, _| {
        shared.lock().unwrap().push(level);
        std::panic::resume_unwind(Box::new("a fault in the log"));
    });
    let captioner = open(Options { log: Some(log), ..Default::default() });
    assert_pythons(captioner.caption(frame(&read(3, "bgr")), &search("default")), "default", 3);
    drop(captioner);
    let heard = Arc::into_inner(heard).unwrap().into_inner().unwrap();
    assert!(heard.contains(&LogLevel::Info) && heard.contains(&LogLevel::Debug), "{heard:?}");
}

#[test]
fn dropping_ends_the_models_thread() {
    let (start, started) = mpsc::channel();
    let log: Log = Box::new(move |level, _| {
        if level == LogLevel::Debug {
            start.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        }
    });
    let captioner = open(Options { log: Some(log), ..Default::default() });
    captioner.caption(frame(&read(0, "bgr")), &search("default")).unwrap();
    let models_thread = started.recv().unwrap();
    assert!(models_thread.exists());
    drop(captioner);
    // The kernel lists a thread for a moment after it is joined.
    let ended = |_| {
        thread::sleep(Duration::from_millis(10));
        !models_thread.exists()
    };
    assert!((0..3000).any(ended));
}
