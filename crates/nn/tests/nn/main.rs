//! The backbones against timm, and the hub against a local server.

mod backbones;
mod hub;
