//! A part of a list of inputs, for one of several processes.

use std::str::FromStr;

/// Every `count`th input, starting at `index`. It is written `index/count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    /// Shard N of N is shard 0, so that counting from 0 and from 1 both cover every input once.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.parse::<usize>(), count.parse())) {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => {
                Ok(Self { index: index % count, count })
            }
            _ => Err("write I/N, such as 2/8, with I no greater than N"),
        }
    }
}

impl Shard {
    /// The `items` that belong to this shard, in order.
    pub fn select_items<T>(self, items: Vec<T>) -> Vec<T> {
        items.into_iter().skip(self.index).step_by(self.count).collect()
    }
}
