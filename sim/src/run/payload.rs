//! The messages between nodes.

use std::hash::Hash;

use crashpoint_core::Digest;
use crashpoint_core::model::Message;
use smol_str::SmolStr;

use crate::error::Result;

/// A request or a response, as text. Reports show only its first line.
#[derive(Clone)]
pub(crate) struct Payload(pub Result<SmolStr>);

impl Message for Payload {
    fn digest(&self, digest: &mut Digest) {
        self.0.hash(digest);
    }

    fn describe(&self) -> String {
        match &self.0 {
            Ok(json) if json == "null" => "ok".to_owned(),
            Ok(text) => text.lines().next().unwrap_or_default().to_owned(),
            Err(error) => {
                format!("error: {}", error.to_string().lines().next().unwrap_or_default())
            }
        }
    }

    fn size(&self) -> usize {
        self.0.as_ref().map_or(0, SmolStr::len)
    }

    fn is_error(&self) -> bool {
        self.0.is_err()
    }

    fn duplicate(&self) -> Option<Box<dyn Message>> {
        Some(Box::new(self.clone()))
    }
}
