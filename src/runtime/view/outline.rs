//! A plan as plain data, for people to read.

use std::fmt;

use serde::Serialize;

use crate::runtime::plan::{Plan, Role, Route};

/// The steps of a job and the channels between them. It prints as text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outline {
    /// Every step comes after its inputs.
    pub steps: Vec<Step>,
}

/// One step of an [`Outline`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Its kind, and its name or the line that added it.
    pub label: String,
    /// What its stored state means, if it has any.
    pub state: Option<String>,
    /// Whether it is a sink.
    pub is_sink: bool,
    /// The place of each step that feeds it, and how: `forward`, `rebalance`, `broadcast` or `by key`.
    pub inputs: Vec<(usize, &'static str)>,
}

impl Outline {
    pub(crate) fn of(plan: &Plan) -> Self {
        let route = |route: &Route| match route {
            Route::Forward => "forward",
            Route::Rebalance => "rebalance",
            Route::Broadcast => "broadcast",
            Route::Keyed(_) => "by key",
        };
        let step = |(id, node): (usize, &crate::runtime::plan::Node)| Step {
            label: if node.owner.is_some() {
                format!("{} for {}", node.kind, plan.label(id))
            } else {
                plan.label(id)
            },
            state: node.shape.clone(),
            is_sink: matches!(node.role, Role::Sink(..)),
            inputs: node.inputs.iter().map(|input| (input.from, route(&input.route))).collect(),
        };
        Self { steps: plan.nodes.iter().enumerate().map(step).collect() }
    }

    /// The same as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let escape = |letter: char| match letter {
            ' ' | '.' | '/' | ':' | '-' => letter.to_string(),
            _ if letter.is_alphanumeric() => letter.to_string(),
            _ => format!("#{};", u32::from(letter)),
        };
        let mut chart = "flowchart TD\n".to_owned();
        for (id, step) in self.steps.iter().enumerate() {
            chart += &format!("    s{id}[\"{}\"]\n", step.label.chars().map(escape).collect::<String>());
            for (from, route) in &step.inputs {
                let label = if *route == "forward" { String::new() } else { format!("|{route}|") };
                chart += &format!("    s{from} -->{label} s{id}\n");
            }
        }
        chart
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, Step { label, state, inputs, .. }) in self.steps.iter().enumerate() {
            write!(f, "{id}. {label}")?;
            inputs.iter().try_for_each(|(from, route)| write!(f, ", from {from} ({route})"))?;
            state.iter().try_for_each(|state| write!(f, ": {state}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
