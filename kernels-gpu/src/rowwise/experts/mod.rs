//! What surrounds the products of [experts](crate::experts). Every kernel here may overlap the one before.

pub mod combine;
pub mod group;
pub mod route;
