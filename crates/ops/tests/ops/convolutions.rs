use std::assert_matches;

use passant_ops::{OpError, atrous_conv2d, strip_pool};
use proptest::prelude::*;

use crate::{assert_close, assert_gradient, create_noise, create_proptest_config};

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn skipping_padding_only_taps_matches_the_padded_convolution(
        height in 1i64..14, width in 1i64..14, radius in [0i64..3, 0i64..3], dilation in 1i64..16, seed: u16,
    ) {
        let (input, bias) = (create_noise(&[2, 3, height, width], seed), create_noise(&[4], 1));
        let weight = create_noise(&[4, 3, 2 * radius[0] + 1, 2 * radius[1] + 1], 2);
        let expected = input.conv2d(&weight, Some(&bias), 1, radius.map(|r| r * dilation), dilation, 1);
        assert_close(&atrous_conv2d(&input, &weight, Some(&bias), dilation).unwrap(), &expected, 1e-12);
    }
}

#[test]
fn gradients_match_finite_differences() {
    let (input, weight) = (create_noise(&[2, 2, 5, 3], 0), create_noise(&[2, 2, 3, 3], 1));
    assert_gradient(&input, |x| atrous_conv2d(x, &weight, None, 3).unwrap());
    assert_gradient(&weight, |w| atrous_conv2d(&input, w, None, 3).unwrap());
    assert_gradient(&input, |x| strip_pool(x).map(|strips| strips.rows * strips.columns).unwrap());
}

#[test]
fn invalid_arguments_return_typed_errors() {
    let (input, weight) = (create_noise(&[1, 2, 4, 4], 0), create_noise(&[3, 2, 3, 3], 1));
    let error = strip_pool(&create_noise(&[4, 4], 0)).unwrap_err().to_string();
    assert_eq!(
        error,
        "`features` must have the shape [batch, channels, height, width], but has [4, 4]"
    );
    assert_matches!(strip_pool(&input.to_kind(tch::Kind::Int)), Err(OpError::Kind { .. }));
    for shape in [[3, 5, 3, 3], [3, 2, 2, 3], [0, 2, 3, 3]] {
        let result = atrous_conv2d(&input, &create_noise(&shape, 0), None, 1);
        assert_matches!(result, Err(OpError::Shape { argument: "weight", .. }));
    }
    let result = atrous_conv2d(&input, &weight, Some(&create_noise(&[2], 0)), 1);
    assert_matches!(result, Err(OpError::Shape { argument: "bias", .. }));
    assert_matches!(atrous_conv2d(&input, &weight, None, 0), Err(OpError::Value { .. }));
}
