//! Prints a caption for each photo, and gives each one a minute: caption BUNDLE PHOTO...
//! With --details first, any confidence and keywords follow it, with tabs between.

use std::{env, error::Error, fs, time::Duration};

use gla::{CallOptions, Captioner, LogLevel, Options, Photo};

fn warn(level: LogLevel, message: &str) {
    if level >= LogLevel::Warning {
        eprintln!("warning: {message}");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1).peekable();
    let details = arguments.next_if(|first| first == "--details").is_some();
    let bundle = arguments.next().ok_or("usage: caption [--details] BUNDLE PHOTO...")?;
    let options = Options { log: Some(Box::new(warn)), ..Default::default() };
    let captioner = Captioner::open(bundle, options)?;
    let options = CallOptions { timeout: Some(Duration::from_secs(60)), ..Default::default() };
    for path in arguments {
        let found = captioner.caption(Photo::Encoded(&fs::read(path)?), &options)?;
        let mut fields = vec![found.caption.text];
        if details {
            fields.extend(found.caption.confidence.map(|confidence| format!("{confidence:.2}")));
            fields.extend(found.keywords);
        }
        println!("{}", fields.join("\t"));
    }
    Ok(())
}
