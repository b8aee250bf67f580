"""The parts of `TASHIndex`, one per job. They check input, take locks, and delegate."""
