"""The parts of the Compare and Run pages. Each draws one tab, or one part of a tab."""
