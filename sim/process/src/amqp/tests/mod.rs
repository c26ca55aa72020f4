mod client;
mod comparison;
mod failures;
mod script;
