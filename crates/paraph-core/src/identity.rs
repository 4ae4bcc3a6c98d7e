//! Kinds and states of identities.

use crate::words;

words! {
    pub enum Kind("human, agent, hub or service") {
        Human = "human",
        Agent = "agent",
        Hub = "hub",
        Service = "service",
    }
}

words! {
    pub enum Status("a status") {
        /// Its one-time invite has not been used yet.
        Invited = "invited",
        Active = "active",
        Frozen = "frozen",
        /// For good.
        Retired = "retired",
    }
}
