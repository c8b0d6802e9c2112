"""The rule files that ship with egopt. README.md says how to write one."""
