//! The declaration of a cluster: its services, nodes and invariants.

mod declaration;
#[cfg(feature = "http")]
mod http;
mod nodes;
mod service_declaration;
mod services;
mod webhooks;

pub use declaration::World;
pub use nodes::Node;
pub(crate) use service_declaration::ServiceDeclaration;
pub use webhooks::Announces;
