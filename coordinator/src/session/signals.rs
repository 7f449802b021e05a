//! Signals: the user's code that says which ranges are ready.

use mesh_state::{Ledger, Release, Version};
use mesh_time::{Millis, RangeSet};

use super::Session;
use crate::Result;
use crate::scripts::Setting;

impl Session {
    /// The part of `ranges` that the model's signals hold back.
    pub(super) async fn withheld(
        &self,
        version: &Version,
        ranges: RangeSet,
        at: (&Ledger, &Release, &str),
        time: Millis,
    ) -> Result<RangeSet> {
        let (ledger, release, environment) = at;
        let Some(range) = ranges.hull() else { return Ok(ranges) };
        let setting = Setting {
            ledger,
            release,
            environment,
            shapes: &|table| ledger.shapes.get(&table).cloned(),
            range,
            execution_time: time,
        };
        let scene = self.scripts.scene(version, &setting).await?;
        scene
            .blocking(move |scene| Ok(ranges.minus(&scene.model.ready_ranges(&ranges, &scene.context())?)))
            .await
    }
}
