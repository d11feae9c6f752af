/** The data of each kind of event. Written by `make stub` from `_base/kinds.py`: do not edit. */

export interface Where {
  file: string;
  line: number;
  function: string;
  text: string;
}

export interface Value {
  name?: string;
  shape?: (number | string)[];
  dtype?: string;
  device?: string;
  requires_grad?: boolean;
  value?: string;
}

export interface Step {
  key: string;
  action: string;
  why?: string;
  reason?: string;
  kernel?: string;
  site?: string | Where | null;
}

export interface Axis {
  id: string;
  label: string;
}

export interface BatchedValue {
  name: string;
  shape: number[];
  physical: number[];
  axes: (Axis | null)[];
}

export interface Miss {
  source: string;
  old: string;
  new: string;
  fix: string | null;
  warm_up?: boolean;
  run_time?: boolean;
}

export interface Reason {
  reason: string;
  fix: string | null;
  source?: string | null;
  location?: Where | null;
}

export interface FusedKernel {
  name: string;
  operators: string[];
  source: string;
}

export interface NanInput {
  name: string;
  value: string;
}

export interface NanStep {
  name: string;
  location?: Where | null;
}

export interface Common {
  error?: string;
  library?: string;
  lane?: string;
  thread?: boolean;
  clipped?: boolean;
  layer?: string;
  layer_call?: number;
}

export interface Op extends Common {
  inputs?: Value[];
  outputs?: Value[];
  route?: Step[];
  inferred?: boolean;
  engine?: string;
}

export interface Kernel extends Common {
  engine?: string;
  source?: string;
  bytes?: number;
  flops?: number | null;
  category?: string;
  correlation?: number;
  device?: number;
  operators?: string[];
  stream?: number;
}

export interface Compile extends Common {
  cache?: string;
}

export interface Module extends Common {
  path?: string;
  recomputed?: boolean;
}

export interface Backward extends Common {
  forward?: number | null;
}

export interface Transform extends Common {
  function?: string;
  level?: number;
  size?: number;
}

export interface Batch extends Common {
  rule?: string;
  inputs?: BatchedValue[];
  outputs?: BatchedValue[];
  loops?: number;
  copied_bytes?: number;
  contracted?: string[];
}

export interface Call extends Common {
  outcome?: "replay" | "rerun" | "compile";
  misses?: Miss[];
  rerun_reasons?: Reason[];
  flushes?: Reason[];
  kernels?: FusedKernel[];
  notice?: string;
}

export interface Python extends Common {
  waits?: boolean;
  woken_by?: string;
  category?: string;
  correlation?: number;
}

export interface Alloc extends Common {
  bytes?: number;
  total?: number;
  device?: string;
}

export interface Device extends Common {
  stream?: number;
  event?: number;
  bytes?: number;
  to?: string;
  waits?: boolean;
  hidden?: boolean;
  why?: string;
  category?: string;
  correlation?: number;
}

export interface Collective extends Common {
  bytes?: number;
  sequence?: string;
}

export interface Nan extends Common {
  value?: string;
  index?: number[];
  inputs?: NanInput[];
  phase?: "forward" | "backward";
  path?: NanStep[];
  explanation?: string;
  passes?: number;
  step?: number;
  given?: boolean;
  layer_class?: string;
  holder?: string;
  holder_index?: number[];
}

export interface Mark extends Common {
  trigger?: string;
  cause?: number | null;
  buckets?: string[][];
}

export interface Foreign extends Common {
  category?: string;
  block?: boolean;
}

export interface Change extends Common {
  of?: string;
  before_ns?: number;
  after_ns?: number;
  before_calls?: number;
  after_calls?: number;
  before_bytes?: number;
  after_bytes?: number;
}

export interface Difference {
  type: string;
  step: number;
  call: number;
  inputs: number | null;
  weights: number | null;
  outputs: number | null;
  allowed: number;
  gradient: number | null;
  weight_gradients: number | null;
  culprit: boolean;
}
