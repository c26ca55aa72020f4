// The subset of the crate's JSON that the pages read. The Rust types document each field.

type Verdict = "holds" | "violated" | "inconclusive";

interface RunEvent {
  at_us: number;
  kind: "call" | "reply" | "delivery" | "lost" | "error" | "fault" | "recovery" | "note" | "idle";
  node: string;
  to: string | null;
  point: string | null;
  text: string;
  result: string | null;
  source: string | null;
  notable: boolean;
  late: boolean;
  novel: boolean;
}

interface Store {
  service: string;
  name: string;
  columns: string[];
  edits: { after: number; old: string[] | null; new: string[] | null }[];
}

interface CallLocation {
  point: string;
  source: string;
}

interface Run {
  scenario: string;
  verdict: Verdict;
  reason: string | null;
  seed: string | null;
  faults: string[];
  fingerprint: string;
  case: string;
  invariants: string[];
  violations: { invariant: string; message: string; expected: string; observed: string }[];
  views: { reported: string[]; actual: string[] } | null;
  places: { fault: string; after: CallLocation | null; at: CallLocation | null; before: CallLocation | null }[];
  assumptions: string[];
  measures: { name: string; text: string }[];
  workload: unknown;
  lanes: string[];
  events: RunEvent[];
  stores: Store[];
  transactions: { service: string; first: number; last: number; kept: boolean }[];
  beliefs: { node: string; point: string; believed: string; happened: string; event: number }[];
  missing: RunEvent[];
  output?: { at_us: number; node: string; text: string }[];
}

interface InjectionPoint {
  node: string;
  point: string;
  after: boolean;
  faults: string[];
}

/** Enables fault injection from the diagram. */
interface FaultPicker {
  injectionPoints: InjectionPoint[];
  onChoose: (injectionPoints: InjectionPoint[]) => void;
}
