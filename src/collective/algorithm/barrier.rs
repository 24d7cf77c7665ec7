//! The barrier: up a tree within each host, recursive doubling between hosts, and down again.

use super::{Cube, Role, Tree, distances};
use crate::collective::{members::Circle, schedule::Builder};

/// Two ranks signal each other once or not at all.
pub fn barrier(b: &mut Builder) {
    let levels = b.levels(0, false);
    through_root(b, &levels.host, |b| match (&levels.leaders, &b.members.remote) {
        (None, _) => {}
        (Some(leaders), None) => doubling(b, leaders),
        (Some(leaders), Some(remote)) => through_root(b, leaders, |b| {
            if leaders.me == leaders.root {
                b.meet(remote.member(0), true);
            }
        }),
    });
}

/// Runs `between` on the root when all have arrived, and lets them go afterwards.
fn through_root(b: &mut Builder, circle: &Circle, between: impl FnOnce(&mut Builder)) {
    let tree = Tree::new(circle);
    tree.children.iter().for_each(|(child, _)| b.expect(*child));
    match tree.parent {
        Some(parent) => b.meet(parent, true),
        None => between(b),
    }
    tree.children.iter().rev().for_each(|(child, _)| b.signal(*child));
}

fn doubling(b: &mut Builder, circle: &Circle) {
    let cube = Cube::new(circle);
    let paired = match cube.role {
        Role::LeavesTo(other) => return b.meet(other, true),
        Role::ActsFor(place) => Some(circle.rank(place)),
        Role::Alone => None,
    };
    paired.into_iter().for_each(|other| b.expect(other));
    distances(cube.corners).for_each(|distance| b.meet(cube.across(distance), true));
    paired.into_iter().for_each(|other| b.signal(other));
}
