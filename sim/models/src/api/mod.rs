//! An outside HTTP API with routes that the user declares.

mod model;
mod pattern;
mod rows;

pub use model::{Api, ApiRequest, ApiResponse, ApiSettings, Route};
pub use pattern::{METHODS, RequestPattern, is_id, is_safe_method, name_path, split_method};
pub use rows::{RequestSelection, decode_body, encode_exchange};
