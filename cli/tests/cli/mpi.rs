//! Two ranks under Open MPI's `mpirun`.

use candle_core::DType;
use candle_minkowski_scene::{Config, Model};

use crate::workspace::{BINARY, Printed, Workspace};

fn on_two_ranks(here: &Workspace, arguments: &str, success: bool) -> Printed {
    // The launcher's own notice of an abort is sometimes lost. The stack comes from the rank itself.
    let options = "-n 2 --oversubscribe --allow-run-as-root --mca btl self,vader --mca opal_abort_print_stack 1";
    let mut command = here.command("mpirun", options);
    Printed::expect(command.arg(BINARY).args(arguments.split_whitespace()).output().unwrap(), success)
}

fn weights(here: &Workspace, run: &str) -> Vec<(String, Vec<f32>)> {
    let model = Model::read(here.path(&format!("{run}/model.safetensors"))).unwrap();
    let values = |tensor: &candle_core::Tensor| tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1();
    model.weights().iter().map(|(name, tensor)| (name.to_owned(), values(tensor).unwrap())).collect()
}

/// One step of SGD at rate 1 subtracts exactly the gradient, so the weights after it show the gradients.
#[test]
fn two_ranks_give_the_gradients_of_one_process_with_twice_the_batch() {
    let here = Workspace::new();
    for (name, batch, rate) in [("start", 4, 0.0), ("one", 4, 1.0), ("two", 2, 1.0)] {
        let changes = format!(
            "training = {{ steps = 1, batch = {batch}, optimizer = 'sgd', learning_rate = {rate:?}, \
             weight_decay = 0.0, warmup = 0.0 }}"
        );
        let config = Config::read(here.path("tiny.toml")).and_then(|tiny| tiny.merged_with(&changes)?.to_toml());
        here.write(&format!("{name}.toml"), config.unwrap());
        let train = format!("train --config {name}.toml --train towns --out {name} --threads 1");
        if name == "two" {
            on_two_ranks(&here, &train, true)
        } else {
            here.succeeds(&train)
        };
    }

    let [start, one, two] = ["start", "one", "two"].map(|run| weights(&here, run));
    let distance = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    let mut largest_gradient = 0f32;
    for (((name, start), (_, one)), (_, two)) in start.iter().zip(&one).zip(&two) {
        let (gradient, difference) = (distance(start, one), distance(one, two));
        assert!(difference <= 1e-3 * gradient + 1e-5, "{name} differs by {difference}, with a gradient of {gradient}");
        largest_gradient = largest_gradient.max(gradient);
    }
    assert!(largest_gradient > 0.05);
    let [one, two] = ["one", "two"].map(|run| here.log(run).remove(0));
    assert_eq!((&one["samples"], &one["points"]), (&two["samples"], &two["points"]));
    assert!((one["loss"].as_f64().unwrap() - two["loss"].as_f64().unwrap()).abs() < 1e-5);
}

#[test]
fn ranks_share_the_files_and_an_error_ends_the_job() {
    let here = Workspace::new();
    assert_eq!(on_two_ranks(&here, "segment towns -o done", true).stdout.lines().count(), 2);
    assert_eq!(here.path("done").read_dir().unwrap().count(), 2);

    // Only rank 0 reads validation data, so rank 1 is left waiting for it.
    let failed = on_two_ranks(&here, "train --config tiny.toml --train towns --val missing.laz --out run", false);
    assert!(failed.stderr.contains("missing.laz") && failed.stderr.contains("ompi_mpi_abort"), "{}", failed.stderr);
}
