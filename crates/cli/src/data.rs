//! `passant data check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use passant_datasets::{Dataset, Sample, Split, Task};
use passant_metrics::{FAIRFACE_BINS, age_bin};
use serde_json::{Value, json};

use crate::failure::{Exit, to_usage_error};
use crate::flags::{DatasetArguments, TableOrJson, open_data};
use crate::terminal::{self, escape_for_terminal};

/// The maximum number of cases of each finding in the table. The JSON has all.
const MAX_EXAMPLES: usize = 5;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report label balance, duplicates, leaks between splits and unreadable images
    Check(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A data set's directory, a table of labels, or COCO, YOLO or VOC annotations
    path: PathBuf,
    /// par (attributes), agegender or detect [default: what the data labels]
    #[arg(long)]
    task: Option<Task>,
    /// `json` lists every finding
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    #[command(flatten)]
    dataset: DatasetArguments,
}

/// A label, and its numbers of positive and of known samples.
type LabelCounts = Vec<(String, usize, usize)>;
/// A kind of finding: its JSON key, its description and its cases.
type Finding = (&'static str, &'static str, Vec<String>);

pub fn run(Command::Check(arguments): Command) -> Result<Exit> {
    let options = arguments.dataset.to_options(arguments.task);
    let data = open_data(Path::new(""), &arguments.path, &options).map_err(to_usage_error)?;
    let samples: Vec<_> =
        data.samples.iter().chain(&data.missing).filter(|s| !s.labels.is_empty()).collect();
    let splits =
        [Some(Split::Train), Some(Split::Validation), Some(Split::Test), None].map(|split| {
            (
                split.map_or("unsplit", Split::name),
                samples.iter().filter(|sample| sample.split == split).count(),
            )
        });
    let splits: Vec<_> = splits.into_iter().filter(|(_, count)| *count > 0).collect();
    let (label_counts, findings) = (count_labels(&data, &samples), collect_findings(&data)?);

    let mut out = std::io::stdout().lock();
    match arguments.format {
        TableOrJson::Table => {
            let splits: Vec<_> =
                splits.iter().map(|(name, count)| format!("{count} {name}")).collect();
            let (name, task) = (escape_for_terminal(&data.name()), data.task);
            writeln!(
                out,
                "{name}, labelled with {task}: {} samples ({})\n",
                samples.len(),
                splits.join(", ")
            )?;
            write_table(&mut out, &label_counts, samples.len(), &findings)?;
        }
        TableOrJson::Json => {
            let mut report =
                json!({"data": data.name(), "task": data.task, "samples": samples.len()});
            report["splits"] = Value::from_iter(splits);
            for (name, positive, known) in label_counts {
                report["labels"][name] = json!({"positive": positive, "known": known});
            }
            findings.iter().for_each(|(key, _, cases)| report[*key] = json!(cases));
            writeln!(out, "{report}")?;
        }
    }
    let is_usable = findings[..2].iter().all(|(.., cases)| cases.is_empty());
    Ok(if is_usable { Exit::Done } else { Exit::Failed })
}

fn count_labels(data: &Dataset, samples: &[&Sample]) -> LabelCounts {
    let count = |name: String, column: usize, is_positive: &dyn Fn(f32) -> bool| {
        let known =
            || samples.iter().map(|sample| sample.labels[column]).filter(|label| !label.is_nan());
        (name, known().filter(|&label| is_positive(label)).count(), known().count())
    };
    let count_binary_column =
        |column: usize| count(data.columns[column].name.clone(), column, &|label| label > 0.5);
    if data.task != Task::AgeGender {
        return (0..data.columns.len()).map(count_binary_column).collect();
    }
    let edges = data.age_bins.as_deref().unwrap_or(&FAIRFACE_BINS);
    let count_age_bin = |bin| {
        count(format!("age {}", passant_metrics::bin_name(bin, edges)), 0, &|age| {
            age_bin(age, edges) == bin
        })
    };
    (0..edges.len()).map(count_age_bin).chain([count_binary_column(2)]).collect()
}

/// The first two kinds make the data unusable as it is.
fn collect_findings(data: &Dataset) -> Result<[Finding; 6]> {
    let name = |sample: &Sample| sample.image.display().to_string();
    let groups = |groups: &[Vec<usize>]| {
        let names = |group: &Vec<usize>| {
            group.iter().map(|&i| name(&data.samples[i])).collect::<Vec<_>>().join(" = ")
        };
        groups.iter().map(names).collect()
    };
    let bar = terminal::create_progress_bar(data.samples.len());
    let unreadable =
        bar.wrap_iter(data.validate_images()).flatten().map(|error| error.to_string()).collect();
    let audit = data.audit()?;
    Ok([
        ("missing", "missing images", data.missing.iter().map(name).collect()),
        ("unreadable", "unreadable images", unreadable),
        ("duplicates", "groups of duplicates", groups(&audit.duplicates)),
        ("conflicts", "groups of duplicates whose labels disagree", groups(&audit.conflicts)),
        ("leaks", "groups of duplicates that leak between splits", groups(&audit.leaks)),
        ("shared_people", "people who leak between splits", audit.shared_people),
    ])
}

fn write_table(
    out: &mut impl Write,
    label_counts: &LabelCounts,
    total: usize,
    findings: &[Finding],
) -> Result<()> {
    let mut rows = vec![["label", "positive", "rate", "unknown", ""].map(String::from).to_vec()];
    for &(ref name, positive, known) in label_counts.iter().filter(|(.., known)| *known > 0) {
        let rate = format!("{:.1}%", 100.0 * positive as f64 / known as f64);
        let warning = if positive.min(known - positive) < 20 { "few examples" } else { "" };
        rows.push(vec![
            name.clone(),
            positive.to_string(),
            rate,
            (total - known).to_string(),
            warning.into(),
        ]);
    }
    terminal::write_table(out, &rows)?;
    writeln!(out)?;
    for (_, description, cases) in findings {
        writeln!(out, "{description}: {}", cases.len())?;
        cases
            .iter()
            .take(MAX_EXAMPLES)
            .try_for_each(|case| writeln!(out, "  {}", escape_for_terminal(case)))?;
    }
    Ok(())
}
