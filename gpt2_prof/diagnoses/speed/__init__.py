"""Why a kernel or a pass takes as long as it does. Every file here is found without being listed."""
