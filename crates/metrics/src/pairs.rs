//! One-to-one matching.

use pathfinding::kuhn_munkres::kuhn_munkres;
use pathfinding::matrix::Matrix;

/// Pairs `rows` with `columns`, each at most once, so that the sum of their `affinity` is greatest. A
/// pair whose affinity is `None` is never made; any other is from 0 to 1000.
///
/// ```
/// let affinity = [[Some(0.9), Some(0.8)], [Some(0.7), None]];
/// assert_eq!(passant_metrics::solve_assignment(2, 2, |row, column| affinity[row][column]), [(0, 1), (1, 0)]);
/// ```
pub fn solve_assignment(
    rows: usize,
    columns: usize,
    affinity: impl Fn(usize, usize) -> Option<f32>,
) -> Vec<(usize, usize)> {
    let weight = |(row, column)| {
        let affinity = (column < columns).then(|| affinity(row, column)).flatten();
        affinity.map_or(0, |affinity| 1 + (affinity * 1e6) as i64)
    };
    if rows == 0 {
        return Vec::new();
    }
    let weights = Matrix::from_fn(rows, columns.max(rows), weight);
    kuhn_munkres(&weights).1.into_iter().enumerate().filter(|&pair| weights[pair] > 0).collect()
}
