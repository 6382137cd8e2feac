//! The geometry of a person's boxes along a track.

use passant_metrics::Corners;

use crate::PersonDetection;

/// The box that the tracker follows: the body, or the expected upper body of a face without one.
pub(super) fn get_tracked_box(detection: &PersonDetection) -> Corners {
    let [x0, y0, x1, y1] = detection.corners();
    let (width, height) = (x1 - x0, y1 - y0);
    detection.body.unwrap_or([x0 - width, y0 - 0.4 * height, x1 + width, y1 + 2.0 * height])
}

/// The detection at `fraction`, from 0 to 1, of the time between `start` and `end`. A box that only
/// one of them has is present in that one's half of the interval, and moves with the person.
pub(super) fn interpolate_detection(
    start: &PersonDetection,
    end: &PersonDetection,
    fraction: f32,
) -> PersonDetection {
    let interpolate = |a: f32, b: f32| a + (b - a) * fraction;
    let (nearest, offset_fraction) =
        if fraction < 0.5 { (start, fraction) } else { (end, fraction - 1.0) };
    let [from, to] = [start, end].map(get_tracked_box);
    let motion = [to[0].midpoint(to[2]) - from[0].midpoint(from[2]), to[1] - from[1]];
    let interpolate_box = |get_box: fn(&PersonDetection) -> Option<Corners>| {
        let corners = get_box(nearest)?;
        Some(std::array::from_fn(|i| match get_box(start).zip(get_box(end)) {
            Some((a, b)) => interpolate(a[i], b[i]),
            None => corners[i] + motion[i % 2] * offset_fraction,
        }))
    };
    PersonDetection {
        body: interpolate_box(|detection| detection.body),
        face: interpolate_box(|detection| detection.face),
        head: interpolate_box(|detection| detection.head),
        score: start.score.zip(end.score).map(|(a, b)| interpolate(a, b)),
        ..*nearest
    }
}

/// `detection` with the width and height of its body moved by `weight`, from 0 to 1, towards those
/// of `previous`. The middle of the top edge stays, so the box does not lag behind the person.
pub(super) fn smooth_body_size(
    detection: PersonDetection,
    previous: &PersonDetection,
    weight: f32,
) -> PersonDetection {
    let (Some([x0, y0, x1, y1]), Some(old)) = (detection.body, previous.body) else {
        return detection;
    };
    let [dx, dy] = [old[2] - old[0] - (x1 - x0), old[3] - old[1] - (y1 - y0)].map(|d| d * weight);
    PersonDetection { body: Some([x0 - dx / 2.0, y0, x1 + dx / 2.0, y1 + dy]), ..detection }
}
