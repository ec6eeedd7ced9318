<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
	<driver_version>550.54.15</driver_version>
	<gpu id="00000000:01:00.0">
		<product_name>Tesla T4</product_name>
		<display_mode>Disabled</display_mode>
		<persistence_mode>Enabled</persistence_mode>
		<mig_mode><current_mig>N/A</current_mig></mig_mode>
		<uuid>GPU-small</uuid>
		<minor_number>0</minor_number>
		<pci><pci_gpu_link_info>
			<pcie_gen><max_link_gen>3</max_link_gen></pcie_gen>
			<link_widths><max_link_width>16x</max_link_width></link_widths>
		</pci_gpu_link_info></pci>
		<fb_memory_usage><total>15360 MiB</total></fb_memory_usage>
		<bar1_memory_usage><total>256 MiB</total></bar1_memory_usage>
		<gpu_power_readings><current_power_limit>70.00 W</current_power_limit></gpu_power_readings>
		<max_clocks><graphics_clock>1590 MHz</graphics_clock><mem_clock>5001 MHz</mem_clock></max_clocks>
	</gpu>
	<gpu id="00000000:02:00.0">
		<product_name>NVIDIA A100</product_name>
		<uuid>GPU-large</uuid>
		<minor_number>1</minor_number>
		<fb_memory_usage><total>40960 MiB</total></fb_memory_usage>
	</gpu>
	<gpu id="00000000:03:00.0">
		<product_name>NVIDIA A100</product_name>
		<uuid>GPU-ignored</uuid>
		<minor_number>2</minor_number>
		<fb_memory_usage><total>40960 MiB</total></fb_memory_usage>
	</gpu>
</nvidia_smi_log>
