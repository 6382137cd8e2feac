//! The evidence for the orientation of a photo that has no metadata for it.

use crate::Candidate;

/// Candidates with a lower score do not vote.
const MIN_VOTER_SCORE: f32 = 0.25;

/// The votes of merged `candidates` that their scene is rotated clockwise by 0 to 3 quarter turns.
/// Each divides its squared score among the four. A model that predicts no orientation casts none.
pub fn count_orientation_votes(candidates: &[Candidate]) -> [f32; 4] {
    let is_voter = |candidate: &&Candidate| {
        candidate.score >= MIN_VOTER_SCORE && candidate.orientation_logits != [0.0; 4]
    };
    candidates.iter().filter(is_voter).fold([0.0; 4], |votes, candidate| {
        let odds = candidate.orientation_logits.map(f32::exp);
        let weight = candidate.score.powi(2) / odds.iter().sum::<f32>();
        std::array::from_fn(|i| votes[i] + weight * odds[i])
    })
}

#[cfg(test)]
mod tests {
    use passant_metrics::{Detection, Subject};

    use super::*;

    #[test]
    fn only_confident_candidates_with_an_orientation_vote() {
        let create = |score, orientation_logits| Candidate {
            orientation_logits,
            ..Detection { subject: Subject::Person, corners: [0.0; 4], score }.into()
        };
        let lying = [-200.0, -200.0, -200.0, 0.0];
        let candidates = [create(0.5, lying), create(0.1, lying), create(0.9, [0.0; 4])];
        assert_eq!(count_orientation_votes(&candidates), [0.0, 0.0, 0.0, 0.25]);
    }
}
