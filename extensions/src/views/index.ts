/** The views, under the names that `_traces/views/__init__.py` gives them. */

import { View } from "../model";

export const VIEWS: Record<string, View> = {
};
