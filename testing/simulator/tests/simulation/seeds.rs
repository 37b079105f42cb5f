use zabra_simulator::plants::{Plant, edit_source};
use zabra_simulator::{Reach, run};

#[test]
fn a_fixed_batch_breaks_no_guarantee_and_takes_every_path() {
    let mut reach = Reach::default();
    (0..200).for_each(|seed| reach.merge(&run(seed, false).reach));
    assert_eq!(reach.missed(), []);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed, false), run(seed, false));
    }
    assert_ne!(run(0, false), run(1, false));
}

#[test]
fn every_plant_still_applies() {
    let plants = Plant::all().unwrap();
    assert!(plants.len() >= 10);
    let edited: String = edit_source(&plants).unwrap().into_values().collect();
    for plant in plants {
        assert!(edited.contains(&format!("{:?}", plant.name)), "{} never says PLANTED", plant.name);
    }
}
