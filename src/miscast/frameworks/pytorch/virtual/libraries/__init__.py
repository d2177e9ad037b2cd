"""What other libraries need of the virtual GPU. No other code of the adapter names one."""
