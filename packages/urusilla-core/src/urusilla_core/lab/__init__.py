"""All that exists for the Interop Lab. Only a study with [lab] or its challenge runs it."""
