// The response types of the endpoints in api.rs.

/** The parameters in the URL fragment. */
type UrlParams = Record<string, string[]>;

interface ScenarioInfo {
  name: string;
  breaks: string | null;
  description: string;
}

interface Lesson {
  name: string;
  title: string;
  minutes: number;
  on_route: boolean;
  setting: string;
  question: string;
  task: string;
  hints: string[];
  explanation: string;
  goal:
    | { kind: "faults"; designs: [string, unknown][] }
    | { kind: "program"; path: string }
    | { kind: "choose"; among: string[] }
    | { kind: "design"; steps: string[]; undos: string[] };
}

interface Contents {
  scenarios: ScenarioInfo[];
  lessons: Lesson[];
  labels: { full: string; short: string; description: string }[];
  /** The scenario to open first, if the matrix is too slow for that. */
  start?: string | null;
}

interface ApiResponses {
  contents: Contents;
  row: { coverage: string; cells: { faults: string; verdict: Verdict | null; word: string; address: UrlParams | null }[] };
  run: { run: Run; replay: string; points: InjectionPoint[]; notes: { fault: string | null; reason: string }[] };
  seed: { address: UrlParams };
  find: { address?: UrlParams; message?: string };
  grade: { passed: boolean; message: string; runs: Run[] };
  /** The runs that the design's search has made, and those that it has planned. */
  progress: [number, number] | null;
}
