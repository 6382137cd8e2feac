//! Benchmarks the four ops in f32, on the models' shapes and on others. The name of a case encodes
//! all its sizes, from which `peers/compositions.py` builds the same case in PyTorch.

use criterion::Criterion;
use passant_ops::{
    MergeOptions, atrous_conv2d, attention_gi_star, bipartite_merge, gi_star, select_spots,
    strip_pool,
};
use tch::{Device, Kind, Tensor};

fn create_random_tensor(sizes: &[i64]) -> Tensor {
    Tensor::randn(sizes, (Kind::Float, Device::Cpu))
}

fn create_channels_last_tensor([batch, channels, height, width]: [i64; 4]) -> Tensor {
    create_random_tensor(&[batch, height, width, channels]).permute([0, 3, 1, 2])
}

fn main() {
    passant_sys::keep_freed_memory();
    let mut criterion = Criterion::default().configure_from_args();
    let mut add_case = |op: &str, sizes: &[i64], run_op: &dyn Fn() -> Tensor| {
        let sizes: Vec<_> = sizes.iter().map(i64::to_string).collect();
        criterion
            .bench_function(&format!("{op}/{}", sizes.join("x")), |bencher| bencher.iter(run_op));
    };
    for sizes in [[1, 512, 64, 48], [16, 512, 16, 12], [1, 64, 32, 16], [3, 100, 37, 53]] {
        let (channels_last, contiguous) =
            (create_channels_last_tensor(sizes), create_random_tensor(&sizes));
        add_case("strip_pool", &sizes, &|| {
            strip_pool(&channels_last).expect("the input is 4-d").rows
        });
        add_case("strip_pool_planes", &sizes, &|| {
            strip_pool(&contiguous).expect("the input is 4-d").rows
        });
    }
    let atrous_cases = [
        [1, 128, 64, 48, 64, 3],
        [1, 128, 64, 48, 64, 24],
        [1, 128, 32, 24, 64, 12],
        [16, 128, 16, 12, 64, 18],
        [1, 16, 32, 16, 8, 6],
        [2, 200, 45, 45, 150, 4],
    ];
    for sizes @ [batch, in_channels, height, width, out_channels, dilation] in atrous_cases {
        let (x, weight) = (
            create_channels_last_tensor([batch, in_channels, height, width]),
            create_random_tensor(&[out_channels, in_channels, 3, 3]),
        );
        add_case("atrous_conv2d", &sizes, &|| {
            atrous_conv2d(&x, &weight, None, dilation).expect("the shapes are valid")
        });
    }
    for sizes @ [batch, token_count, _] in
        [[1, 16, 192], [1, 49, 576], [16, 49, 576], [4, 300, 100]]
    {
        let (tokens, values) =
            (create_random_tensor(&sizes), create_random_tensor(&[batch, token_count]));
        let weights = create_random_tensor(&[batch, token_count, token_count]).softmax(-1, None);
        add_case("gi_star", &sizes[..2], &|| {
            gi_star(&values, &weights, None).expect("the shapes are valid")
        });
        add_case("attention_gi_star", &sizes, &|| {
            attention_gi_star(&tokens, None).expect("`tokens` is 3-d")
        });
        let spots = select_spots(&values, &Tensor::from(1f32), None).expect("`values` is 2-d");
        let merge = || bipartite_merge(&tokens, &values, &spots, MergeOptions::default());
        add_case("bipartite_merge", &sizes, &|| merge().expect("the shapes are valid").tokens);
    }
    criterion.final_summary();
}
passant_sys::spin_briefly!();
