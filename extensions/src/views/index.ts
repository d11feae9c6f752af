/** The views, under the names that `_traces/views/__init__.py` gives them. */

import { compare } from "../layers/compare";
import { layers } from "../layers/layers";
import { memory } from "../layers/memory";
import { values } from "../layers/values";
import { View } from "../model";
import { device } from "../profile/device";
import { diff } from "../profile/diff";
import { profile } from "../profile/profile";
import { batching } from "./batching";
import { dispatch } from "./dispatch";
import { guards } from "./guards";
import { nans } from "./nans";
import { table } from "./route";

export const VIEWS: Record<string, View> = {
  dispatch,
  table,
  batching,
  guards,
  profile,
  device,
  diff,
  nans,
  layers,
  memory,
  values,
  compare,
};
