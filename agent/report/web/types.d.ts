// What page_data.cc writes into the page: an array of these.
interface ProfileData {
  name: string;
  total: string;
  about: string;
  columns: {type: string; unit: string}[];
  column: number;
  /** In a comparison, the factors for the old and the new values. */
  scales: [number, number] | null;
  /**
   * The labels to filter by, the widest first: host, process, thread. A value is a name, and for a
   * process or a thread its id.
   */
  facets: {key: string; values: [name: string, id: string][]}[];
  /** Each combination of labels: for each facet, an index into its values. */
  groups: number[][];
  /** Labels with too many values to offer. */
  unfiltered: string[];
  /** The kind is program, library, runtime, kernel or made up, as in call_site.h. */
  functions: [name: string, module: string, file: string, kind: number, shortName?: string][];
  /**
   * For each row, root first: its group, how many frames it shares with the row before, how many
   * others it has, and those, as indexes into `functions`.
   */
  stacks: number[];
  /** By row: the function that it is charged to, as in the findings. */
  sites: number[];
  /** By column and row. In a comparison: all of the old columns, then all of the new. */
  values: number[][];
  /** How many stacks became "[pruned]". */
  pruned: number;
  /** Only one profile of a page has it. */
  timeline: TimelineData | null;
}

interface TimelineData {
  /** In Unix seconds. */
  end: number | null;
  /** CPU is the first. A level is read at a step's end, and the others are averages over it. */
  gauges: {name: string; unit: string; isLevel: boolean; values: (number | null)[]}[];
  /** Oldest first. A cell is a row, and then its microseconds in each of the three columns. */
  steps: {ago: number; seconds: number; length: number; cells: number[]}[];
}

/** One column's values, by row; `old` only in a comparison. */
interface Sides {
  now: number[];
  old: number[] | null;
}

/** An amount; `old` is 0 except in a comparison. */
interface Amount {
  now: number;
  old: number;
}

/** Whose values give a frame its width, in a comparison. */
type WidthRule = 'both' | 'new' | 'old';

/** A label's value. Null stands for any name, or any id. */
interface Filter {
  key: string;
  name: string | null;
  id: string | null;
}

/** What a view holds, besides its filters. */
type Setting =
    'profile' | 'value' | 'width' | // the tab and its menus
    'search' | 'only' | 'invert' |
    'zoom' | // a call's address, or "matches"
    'order' | 'all' | // of the table
    'range' | 'compare'; // of the history

/** False or an empty text gives a setting its first value. */
type ViewChanges = Partial<Record<Setting, string | boolean>> & {filters?: Filter[]};
