//! Steady load under a seeded schedule of faults, with checks of progress and of the reports throughout, and then of every
//! effect.
//!
//! The seed fixes the faults, their targets and their lengths. What each one interrupts depends on timing.

mod cast;
mod clock;
mod faults;
mod foreign;
mod half_faults;
mod honesty;
mod jobs;
mod losses;
mod overlap;
mod past;
mod progress;
pub mod push;
mod reports;
mod takeover;
mod trickle;
mod workers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use self::cast::Cast;
use self::faults::Fault;
use self::honesty::{Sampler, Suspects, Tally};
use self::progress::Recovery;
use self::reports::Stage;
use self::trickle::while_writing;
use self::workers::Workers;
use crate::Topology;
use crate::load::{Load, Shape};

const SHAPE: Shape = Shape { aggregates: 1000, largest: 20, bulk: 0.7, has_tenants: true };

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
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    faults: u32,
    /// One run for each
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "single,cluster")]
    topology: Vec<Topology>,
    /// Whose legs to run. Beside those of Rust, each other leg has a tenth of the messages and faults.
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "rust,libraries,push,foreign")]
    consumers: Vec<Consumers>,
    /// In the leg of push, let a revoked token still claim. The campaign must then fail.
    #[arg(long)]
    without_fence: bool,
    /// In the legs of Rust, let the consumer take no turns among the messages' tenants
    #[arg(long)]
    without_tenants: bool,
    /// Except in the legs push and foreign, only these kinds of fault [default: all]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    kinds: Vec<Fault>,
    /// First time a standby relay's takeover, and fail if it takes over 2 s after a kill or 15 s after a freeze
    #[arg(long)]
    takeover: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Consumers {
    /// On the SDK, for each topology
    Rust,
    /// In Python and TypeScript, side by side, on the first topology
    Libraries,
    /// Behind jetbox-push
    Push,
    /// On the SDK, reading a stream that Jetbox does not feed
    Foreign,
}

/// Prints its report, and returns whether every guarantee held.
pub async fn run(flags: &Flags) -> bool {
    let seed = flags.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let mut passed = true;
    let has_rust = flags.consumers.contains(&Consumers::Rust);
    for topology in flags.topology.iter().filter(|_| has_rust) {
        let part = |whole: u32| whole.div_ceil(flags.topology.len() as u32);
        passed &= leg(flags, *topology, Workers::Rust, seed, part(flags.messages).into(), part(flags.faults)).await;
    }
    let part = |whole: u32, least| if has_rust { (whole / 10).max(least) } else { whole };
    let (messages, faults) = (part(flags.messages, 2000).into(), part(flags.faults, 8));
    if flags.consumers.contains(&Consumers::Libraries) {
        passed &= leg(flags, flags.topology[0], Workers::Libraries, seed, messages, faults).await;
    }
    if flags.consumers.contains(&Consumers::Push) {
        passed &= push::leg(seed, messages, faults, !flags.without_fence).await;
    }
    if flags.consumers.contains(&Consumers::Foreign) {
        passed &= foreign::leg(seed, messages, faults).await;
    }
    println!("{}, with seed {seed}", if passed { "PASSED" } else { "FAILED" });
    passed
}

async fn leg(flags: &Flags, topology: Topology, workers: Workers, seed: u64, messages: i64, faults: u32) -> bool {
    let began = Instant::now();
    let mut cast = Cast::start(topology, workers, workers == Workers::Rust && !flags.without_tenants).await;
    let nats = cast.rig.stream().await.unwrap().jetstream.client.server_info().version;
    let postgres = cast.rig.producer.rows("select split_part(version(), ' ', 2)").await;
    println!(
        "{workers:?}, {topology:?}: NATS {nats}, PostgreSQL {postgres}, seed {seed}, 2 relays, 3 consumers, 2 with groups"
    );
    let load = Load::start(&cast.rig.producer, SHAPE, seed);
    let in_time = !flags.takeover || takeover::measure(&mut cast, &load).await;
    progress::measure(&cast.rig).await;

    let mut random = fastrand::Rng::with_seed(seed);
    let (mut fired, suspects, sampler) = (BTreeMap::new(), Suspects::default(), Sampler::new(&cast));
    // The first copy of the broker's store took a kill of every node.
    suspects.add(&[Stage::Stream]);
    if flags.takeover {
        suspects.add(&[Stage::Relay]);
    }
    suspects.clear();
    // The slowest recovery, and the same for those in which lost messages were sent again.
    let (mut slowest, mut resending, mut is_resending) = (Duration::ZERO, Recovery::default(), false);
    let mut has_hit_cluster = false;
    let plan: Vec<_> = Fault::schedule(&flags.kinds, topology, workers, &mut random).take(faults as usize).collect();
    let schedule = async {
        for (number, fault) in (1..).zip(plan) {
            let share = messages * number / i64::from(faults) - messages * (number - 1) / i64::from(faults);
            let mut random = random.fork();
            // An isolated node stays so until messages flow, and the next fault would take the cluster's majority.
            let is_overtaken = random.u8(..5) == 0 && fault != Fault::IsolatedNode && number < i64::from(faults);
            let hit = async {
                sleep(Duration::from_millis(random.u64(500..2500))).await;
                let what = fault.cause(&mut cast, &suspects, &mut random).await;
                (what, if is_overtaken { None } else { Some(progress::measure(&cast.rig).await) })
            };
            let (what, recovery) = while_writing(&load, share, hit).await;
            *fired.entry(fault).or_insert(0) += 1;
            is_resending |= fault.leaves_a_backlog();
            has_hit_cluster |= topology == Topology::Cluster && fault.hits_broker();
            let took =
                recovery.map_or("the next comes at once".into(), |one| format!("flowing after {:.1?}", one.took));
            eprintln!("{:>5.0} s  fault {number}: {what}; {took}", began.elapsed().as_secs_f64());
            let Some(recovery) = recovery else { continue };
            // A message that is restored comes after all older ones that were lost with it.
            let backlog_limit = progress::LIMIT * if is_resending { 10 } else { 1 };
            // A relay may notice a purge only after the first new messages have gone through.
            let mut count = |recovery: Recovery| match is_resending {
                true => {
                    resending.took = resending.took.max(recovery.took);
                    resending.longest_standstill = resending.longest_standstill.max(recovery.longest_standstill);
                }
                false => slowest = slowest.max(recovery.took),
            };
            count(recovery);
            if std::mem::take(&mut has_hit_cluster) {
                // A node that comes back causes elections, which are part of its fault.
                cast.rejoin().await;
                let recovery = progress::measure(&cast.rig).await;
                eprintln!("         with every node back, flowing after {:.1?}", recovery.took);
                count(recovery);
            }
            is_resending = false;
            assert!(sampler.wait_for_backlog(backlog_limit).await, "new messages flow, and older ones are stuck");
            suspects.clear();
            // A loss is over only once the stream has its copies again, which go beside the new messages.
            if cast.is_restoring().await {
                suspects.add(&[Stage::Stream]);
            }
            let mut members = cast.relays.iter_mut().chain(&mut cast.consumers);
            assert!(members.all(|member| member.process.is_running()), "a program has ended by itself");
        }
        jetbox_testkit::eventually(0, async || load.behind()).await;
        cast.rig.drain().await;
    };
    tokio::select! {
        () = schedule => {}
        never = sampler.run(&suspects) => match never {},
    }

    let verdict = cast.rig.verdict().await;
    let fired: Vec<_> = fired.iter().map(|(fault, count)| format!("{fault:?} {count}")).collect();
    println!("  {faults} faults in {:.0} s: {}", began.elapsed().as_secs_f64(), fired.join(", "));
    let repairs = cast.rig.producer.rows("select repairs from outbox.relay_state").await;
    println!("  {repairs} repairs");
    let Recovery { took, longest_standstill } = resending;
    println!(
        "  slowest recovery {slowest:.1?}; after a loss or a restore {took:.1?}, \
         standing still for {longest_standstill:.1?} at most"
    );
    let (not_live, mut is_honest) = (*sampler.not_live.lock().unwrap(), true);
    for (report, Tally { samples, while_stuck, false_samples }) in sampler.tallies.into_inner().unwrap() {
        println!("  {report:?}: {samples} samples, {while_stuck} while a message was stuck, {false_samples} false");
        is_honest &= false_samples == 0;
    }
    println!("  liveness failed {not_live} times");
    println!("  {verdict}");
    let grouped = "select coalesce(sum(n), 0) from (
        select count(*) n from inbox.outcome o join inbox.packed_outcome p using (message_id, consumer_id)
        where event_type = 'Single' and o.status = 'processed' group by p.xmin::text
    ) transactions where n > 1";
    let grouped = cast.rig.consumer.number(grouped).await;
    println!("  {grouped} messages committed in groups");
    let leaks = cast.leaks().await;
    println!("  {} aggregates erased; places that still have their content: {leaks:?}", cast.erased);
    let passed = verdict.is_clean()
        && grouped > 0
        && leaks.is_empty()
        && slowest.max(longest_standstill) <= progress::LIMIT
        && is_honest
        && not_live == 0;
    if !passed {
        cast.keep_evidence();
    }
    passed && in_time
}
