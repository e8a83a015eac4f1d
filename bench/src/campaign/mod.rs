//! Steady load under a seeded schedule of faults, and then a check of every effect.
//!
//! The seed fixes the faults, their targets and their lengths. What each one interrupts depends on timing.

mod cast;
mod faults;
mod takeover;
mod witness;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jetbox_testkit::Database;
use tokio::time::sleep;

use self::cast::Cast;
use self::faults::Fault;
use crate::load::{Load, Shape};
use crate::{Rig, Topology};

const SHAPE: Shape = Shape { aggregates: 1000, largest: 20, bulk: 0.9 };

/// What to run.
#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Repeats a schedule [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How many messages to commit, split between the topologies
    #[arg(long, default_value_t = 1_000_000)]
    messages: u32,
    /// How many faults to cause, split between the topologies
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    faults: u32,
    /// One run for each
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "single,cluster")]
    topology: Vec<Topology>,
    /// First time a standby relay's takeover, and fail if it takes over 2 s after a kill or 15 s after a freeze
    #[arg(long)]
    takeover: bool,
}

/// Prints its report, and returns whether every guarantee held.
pub async fn run(flags: &Flags) -> bool {
    let seed = flags.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let mut passed = true;
    for topology in &flags.topology {
        let part = |whole: u32| whole.div_ceil(flags.topology.len() as u32);
        passed &= leg(*topology, seed, part(flags.messages).into(), part(flags.faults), flags.takeover).await;
    }
    println!("{}, with seed {seed}", if passed { "PASSED" } else { "FAILED" });
    passed
}

async fn leg(topology: Topology, seed: u64, messages: i64, faults: u32, takeover: bool) -> bool {
    let began = Instant::now();
    let mut cast = Cast::start(Rig::start(topology).await).await;
    let nats = cast.rig.stream().await.unwrap().jetstream.client.server_info().version;
    let postgres = cast.rig.producer.rows("select split_part(version(), ' ', 2)").await;
    println!("{topology:?}: NATS {nats}, PostgreSQL {postgres}, seed {seed}, 2 relays, 3 consumers");
    let load = Load::start(&cast.rig.producer, SHAPE, seed);
    let in_time = !takeover || takeover::measure(&mut cast, &load).await;

    let mut random = fastrand::Rng::with_seed(seed);
    let mut fired = BTreeMap::new();
    let (mut longest, effects) = (Duration::ZERO, cast.rig.consumer.clone());
    let plan: Vec<_> = Fault::schedule(topology, &mut random).take(faults as usize).collect();
    let schedule = async {
        for (number, fault) in (1..).zip(plan) {
            let share = messages * number / i64::from(faults) - messages * (number - 1) / i64::from(faults);
            let mut random = random.fork();
            let hit = async {
                sleep(Duration::from_millis(random.u64(500..2500))).await;
                fault.cause(&mut cast, &mut random).await
            };
            let what = while_writing(&load, share, hit).await;
            eprintln!("{:>5.0} s  fault {number}: {what}", began.elapsed().as_secs_f64());
            *fired.entry(fault).or_insert(0) += 1;
        }
        jetbox_testkit::eventually(0, async || load.behind()).await;
        cast.rig.drain().await;
    };
    tokio::select! {
        () = schedule => {}
        () = watch_pauses(&effects, &mut longest) => {}
    }

    let verdict = cast.rig.verdict(&cast.witness.vanished).await;
    let fired: Vec<_> = fired.iter().map(|(fault, count)| format!("{fault:?} {count}")).collect();
    println!("  {faults} faults: {}", fired.join(", "));
    let repairs = cast.rig.producer.rows("select repairs from outbox.relay_state").await;
    println!("  {repairs} repairs; {} unread messages seen to vanish from the stream", cast.witness.vanished.len());
    println!(
        "  longest pause in effects {:.1} s; {:.0} s in all",
        longest.as_secs_f64(),
        began.elapsed().as_secs_f64()
    );
    println!("  {verdict}");
    if !verdict.is_clean() {
        cast.keep_evidence();
    }
    verdict.is_clean() && in_time
}

/// Lets `messages` trickle out over about three seconds, and whatever is left once `event` is over.
async fn while_writing<T>(load: &Load, messages: i64, event: impl Future<Output = T>) -> T {
    let mut left = messages;
    let trickle = async {
        loop {
            let some = left.min(messages / 60 + 1);
            left -= some;
            load.allow(some);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let result = tokio::select! {
        result = event => result,
        never = trickle => never,
    };
    load.allow(left);
    while load.behind() > messages {
        sleep(Duration::from_millis(50)).await;
    }
    result
}

/// Keeps `longest` at the longest time between two new effects.
async fn watch_pauses(effects: &Database, longest: &mut Duration) {
    let (mut latest, mut seen) = (String::new(), Instant::now());
    loop {
        if let Ok(now) = effects.try_rows("select max(id) from effect").await
            && now != latest
        {
            *longest = seen.elapsed().max(*longest);
            (latest, seen) = (now, Instant::now());
        }
        sleep(Duration::from_millis(100)).await;
    }
}
