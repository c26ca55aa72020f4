//! How the time of a run grows with the size of its scenario.

use std::time::Duration;

use crashpoint::{Budget, Scenario, no_lost_intents};

use crate::measure::{check_holds, time_best_of_three};

const PLAIN_QUERY: &str = "SELECT id FROM jobs_0 WHERE done";
const GROUPED_QUERY: &str = "SELECT id FROM jobs_0 GROUP BY id HAVING bool_and(done)";
const JOINED_QUERY: &str = "SELECT a.id FROM jobs_0 a JOIN jobs_0 b ON a.id = b.id WHERE b.done";

#[derive(Clone, Copy)]
struct Dimensions {
    intent_count: usize,
    idle_node_count: usize,
    table_count: usize,
    effect_query: &'static str,
}

const SMALL: Dimensions =
    Dimensions { intent_count: 10, idle_node_count: 0, table_count: 2, effect_query: PLAIN_QUERY };

/// A client inserts and finishes jobs in the first table, while idle nodes poll the second.
fn build_jobs(
    Dimensions { intent_count, idle_node_count, table_count, effect_query }: Dimensions,
) -> Scenario {
    let create_table = |index| {
        format!("CREATE TABLE jobs_{index} (id bigint PRIMARY KEY, done boolean DEFAULT false);")
    };
    let schema: String = (0..table_count).map(create_table).collect();
    let scenario = Scenario::new("jobs", move |world| {
        let shop = world.database("shop", &schema);
        for index in 0..idle_node_count {
            world.worker(&format!("idle{index}"), async move |cx| {
                let poll = async || cx.db(shop).query("SELECT id FROM jobs_1", &[]).await.map(drop);
                cx.every(Duration::from_millis(100), poll).await
            });
        }
        world.client("customer", async move |cx| {
            for id in 0..intent_count as i64 {
                cx.db(shop).execute("INSERT INTO jobs_0 VALUES ($1)", &[&id]).await?;
                cx.db(shop).execute("UPDATE jobs_0 SET done = true WHERE id = $1", &[&id]).await?;
            }
            Ok(())
        });
        world.require(no_lost_intents(shop.rows("SELECT id FROM jobs_0"), shop.rows(effect_query)));
    });
    scenario.portable()
}

/// Prints the time of a run, without the fixed cost of a search, at each of `sizes`. The largest
/// gets `seed_count` runs.
fn measure_growth(
    label: &str,
    sizes: [usize; 3],
    seed_count: usize,
    get_dimensions: impl Fn(usize) -> Dimensions,
) {
    let times = sizes.map(|size| {
        let (scenario, seed_count) =
            (build_jobs(get_dimensions(size)), (seed_count * sizes[2] / size) as u64);
        let [fixed, total] = [0, seed_count].map(|seed_count| {
            let budget = Budget::default().faults(0).only([]).seeds(seed_count).jobs(1);
            time_best_of_three(|| check_holds(&scenario, &budget)).0
        });
        1e3 * (total - fixed) / seed_count as f64
    });
    println!(
        "{label} {sizes:?}: {times:.2?} ms a run, {:.1}x for the last tenfold",
        times[2] / times[1]
    );
}

pub fn measure_all_growth() {
    for (label, effect_query) in [("GROUP BY", GROUPED_QUERY), ("a join", JOINED_QUERY)] {
        let get_dimensions = |intent_count| Dimensions { intent_count, effect_query, ..SMALL };
        measure_growth(&format!("Intents under {label}"), [100, 1_000, 10_000], 3, get_dimensions);
    }
    measure_growth("Idle nodes", [3, 30, 300], 100, |idle_node_count| Dimensions {
        idle_node_count,
        ..SMALL
    });
    measure_growth("Tables", [10, 100, 1_000], 200, |table_count| Dimensions {
        table_count,
        ..SMALL
    });
}
